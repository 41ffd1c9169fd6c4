"""The MCP tools. Each runs the real command, so that the two cannot differ."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, Any

import anyio
import psutil
from anyio.abc import Process
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from trainprof.profiler.store.folder import default_folder

from .options import CHANGE_REJECTED

_MOST_ERROR_BYTES = 8000
_CLEAN_UP_SECONDS = 10

Directory = Annotated[str, Field(description="The absolute path of the folder to work in.")]
Command = Annotated[
    list[str],
    Field(
        min_length=1,
        description='The whole training command as words, with no shell: ["python", "train.py"].',
    ),
]
Budget = Annotated[str | None, Field(description="The time to spend, such as 30s or 5m.")]

server = MCPServer(
    "trainprof",
    version=version("trainprof"),
    instructions="Speeds up PyTorch training. Call preview and read its brief, make one edit, and "
    "call try. Commit the edit if it is accepted, and else undo it. Then repeat.",
    log_level="WARNING",
)


@server.tool()
async def preview(directory: Directory, command: Command, budget: Budget = None) -> dict[str, str]:
    """Profile a training job in miniature, discarding the files that it writes.

    Returns `run`, the run folder, and `brief`: the hot lines in their code, and the findings.
    """
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    run = str(Path(directory, default_folder(name)).absolute())
    options = _list_options({"output": run, "budget": budget})
    await _call(directory, ["run", "--preview", *options, "--", *command], keeps_output=False)
    return {"run": run, "brief": await brief(directory, run)}


@server.tool(structured_output=False)
async def brief(
    directory: Directory, run: Annotated[str, Field(description="A run folder.")]
) -> str:
    """Describe a run in under 600 words: its hot lines, the most each could gain, and findings."""
    return await _call(directory, ["report", "--brief", "--", run])


@server.tool(name="try")
async def try_(
    directory: Directory,
    command: Command,
    against: Annotated[str | None, Field(description="A git revision in place of HEAD.")] = None,
    patch: Annotated[str | None, Field(description="A patch file to judge.")] = None,
    with_arguments: Annotated[
        str | None, Field(description="Arguments that only the changed side gets.")
    ] = None,
    budget: Budget = None,
) -> dict[str, Any]:
    """Judge a change, by default the working tree against HEAD. It may take minutes.

    `accepted` means that the job is faster and trains the same. Doing less is refused. Calling
    again adds to the evidence, and is not another chance. Only the user can accept a change that
    trains differently.
    """
    given = {"against": against, "patch": patch, "with": with_arguments, "budget": budget}
    words = ["try", "--json", *_list_options(given), "--", *command]
    verdict: dict[str, Any] = json.loads(await _call(directory, words, (0, CHANGE_REJECTED)))
    return verdict


def _list_options(values: dict[str, str | None]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


async def _call(
    directory: str, words: list[str], good_codes: tuple[int, ...] = (0,), keeps_output: bool = True
) -> str:
    # Files, since a process that the script leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = await anyio.open_process(
                # -P keeps the user's modules from hiding those that trainprof imports.
                [sys.executable, "-P", "-m", "trainprof.cli", *words],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=output if keeps_output else subprocess.DEVNULL,
                stderr=errors,
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"Cannot run trainprof in {directory!r}: {error}") from error
        try:
            code = await process.wait()
        finally:
            if process.returncode is None:
                await _end(process)
        if code not in good_codes:
            raise ToolError(f"trainprof {words[0]} exited with {code}.\n{_read_end(errors)}")
        output.seek(0)
        return output.read().decode(errors="replace")


async def _end(process: Process) -> None:
    """Lets trainprof clean up, and then kills whatever of it is left."""
    processes = []
    with contextlib.suppress(psutil.Error):
        processes.append(psutil.Process(process.pid))
        processes += processes[0].children(recursive=True)
        processes[0].terminate()
    with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
        await process.wait()
    for each in processes:
        with contextlib.suppress(psutil.Error):
            each.kill()


def _read_end(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_ERROR_BYTES))
    return file.read().decode(errors="replace").strip()
