"""Describes the machine and the launch, for the run's records."""

import contextlib
import os
import platform
import shutil
import subprocess
import time
from datetime import datetime

import psutil

from ...inside.hiding.command import hide_command
from ...store import private
from ...store.records import Launch, Machine
from ...version import VERSION
from .system import list_cores

_GPU_QUERY_SECONDS = 5


def describe_launch(
    command: list[str], keep_text: bool = False, directory: str | None = None
) -> Launch:
    directory = os.getcwd() if directory is None else directory
    shown = [printable(x) for x in (command if keep_text else hide_command(command, directory))]
    return Launch(
        command=shown,
        hidden=private.keep_words(shown, command),
        tags=[private.keyed_hash(word) for word in command],
        key=private.keyed_hash(""),
        keep_text=keep_text,
        directory=printable(directory),
        created=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=VERSION,
        machine=_describe_machine(),
        started_ns=time.perf_counter_ns(),
    )


def list_gpus() -> list[str]:
    """Ask nvidia-smi, since starting CUDA in a trainer would break its forks."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    try:
        query = [program, "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.check_output(
            query, stderr=subprocess.DEVNULL, text=True, timeout=_GPU_QUERY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [name.strip() for name in names.splitlines() if name.strip()]


def printable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def _describe_machine() -> Machine:
    processor = platform.machine()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        processor = next(models, processor)
    return Machine(
        host=platform.node(),
        system=f"{platform.system()} {platform.release()}",
        processor=processor,
        cores=len(list_cores(psutil.Process())),
        memory_bytes=psutil.virtual_memory().total,
    )
