"""The SDK's own client talks to a real `trainprof mcp`."""

import re
import sys

import psutil
import pytest
from helpers import PATIENCE_SECONDS, TRAINPROF, execute, make_env

if sys.version_info >= (3, 11):
    import anyio
    from mcp import Client, StdioServerParameters

needs_sdk = pytest.mark.skipif(sys.version_info < (3, 11), reason="the SDK needs Python 3.11")

# It has no optimizer, whose first use would import torch._dynamo in every trial.
SCRIPT = """\
import time

import torch

torch.manual_seed(0)
model = torch.nn.Linear(64, 1)
x, y = torch.randn(256, 64), torch.randn(256, 1)
for step in range(60):
    time.sleep(0.02)
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    with torch.no_grad():
        model.weight -= 0.01 * model.weight.grad
    model.zero_grad()
print("This is no message of the protocol.")
"""
COMMAND = ["python", "train.py"]


def talk(conversation):
    async def connect():
        server = StdioServerParameters(command=str(TRAINPROF), args=["mcp"], env=make_env())
        with anyio.fail_after(PATIENCE_SECONDS):
            async with Client(server) as client:
                await conversation(client)

    anyio.run(connect)


def commit_all(folder):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Train"]):
        assert execute("git", *words, cwd=folder).returncode == 0


@needs_sdk
def test_a_client_completes_the_loop(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    commit_all(tmp_path)

    async def conversation(client):
        async def call(tool, **arguments):
            result = await client.call_tool(tool, {"directory": str(tmp_path), **arguments})
            assert not result.is_error, result.content
            return result.structured_content or result.content[0].text

        preview = await call("preview", command=COMMAND)
        brief = await call("brief", run=preview["run"])
        assert brief == preview["brief"]
        number, text = re.search(r"^ *>(\d+) +(.*)", brief, re.MULTILINE).groups()
        assert text == "time.sleep(0.02)"

        lines = SCRIPT.splitlines(keepends=True)
        del lines[int(number) - 1]
        script.write_text("".join(lines))
        verdict = await call("try", command=COMMAND)

        assert verdict["accepted"], verdict
        assert verdict["speedup"]["low"] > 1
        assert verdict["learning"]["differences"] == []

    talk(conversation)


@needs_sdk
def test_the_tools_and_their_errors(tmp_path):
    (tmp_path / "click.py").write_text("raise SystemExit('The user has a module of this name.')")
    here = {"directory": str(tmp_path)}
    mistakes = [
        ("preview", {**here, "command": COMMAND}, "Cannot find the script 'train.py'"),
        ("preview", {**here, "command": ["echo a; echo b"]}, "Cannot find the command"),
        ("preview", {**here, "command": []}, "at least 1"),
        ("brief", {**here, "run": "--json"}, "--json does not exist"),
        ("brief", {"directory": str(tmp_path / "absent"), "run": "run"}, "Cannot run trainprof in"),
    ]

    async def conversation(client):
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert set(tools) == {"preview", "brief", "try"}
        assert "keep" not in " ".join(tools["try"].input_schema["properties"])
        for tool, arguments, message in mistakes:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert message in result.content[0].text

    talk(conversation)


def find_scripts(script):
    family = psutil.Process().children(recursive=True)
    return [each for each in family if each.as_dict(["cmdline"])["cmdline"] == ["python", script]]


@needs_sdk
def test_cancelling_ends_the_script(tmp_path):
    (tmp_path / "wait.py").write_text("import time\ntime.sleep(600)\n")
    arguments = {"directory": str(tmp_path), "command": ["python", "wait.py"]}

    async def conversation(client):
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "preview", arguments)
            while not (scripts := find_scripts("wait.py")):
                await anyio.sleep(0.1)
            calls.cancel_scope.cancel()
        while any(each.is_running() for each in scripts):
            await anyio.sleep(0.1)
        assert (await client.list_tools()).tools

    talk(conversation)


def test_without_the_sdk_it_names_the_remedy():
    start = "import sys; sys.modules['mcp'] = None; from trainprof.cli import main; main()"

    result = execute(sys.executable, "-c", start, "mcp")

    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "pip install '.[mcp]'" in result.stderr
    assert "mcp" in execute(sys.executable, "-c", start, "--help").stdout
