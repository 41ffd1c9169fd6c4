"""Run the installed `trainprof` command as a user would, and read what it leaves."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import psutil
from click.testing import CliRunner

from trainprof.cli import main

TRAINPROF = Path(sys.executable).with_name("trainprof")
SCRIPTS = Path(__file__).resolve().parent / "scripts"
LOOPS = Path(__file__).resolve().parents[1] / "benchmarks" / "loops"
PHASES = {"data", "compute", "validation", "plotting", "logging", "checkpoint", "other"}
QUICK = ("--window", "2:8", "--no-trace")
PATIENCE_SECONDS = 300  # Only a hang should reach it, however loaded the machine is.


def make_env(changes=None):
    """The environment of an activated venv. A change to None removes the variable."""
    path = f"{TRAINPROF.parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": None, **(changes or {})}
    return {name: str(value) for name, value in env.items() if value is not None}


def execute(*command, env=None, cwd=None):
    return subprocess.run(
        [str(word) for word in command],
        env=make_env(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def trainprof(*arguments, env=None, cwd=None):
    return execute(TRAINPROF, *arguments, env=env, cwd=cwd)


def load_report(folder):
    """`trainprof report --json`, in this process, which has already paid for the imports."""
    result = CliRunner().invoke(main, ["report", str(folder), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def find_text(folder, text):
    """The names of the folder's files that hold the text, gzipped or not."""
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return [
        path.name
        for path, data in files.items()
        if text.encode() in (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
    ]


def list_warnings(report):
    return [warning["id"] for warning in report["warnings"]]


def find_timed_phases(span):
    """The phases that took any time in a report's `window` or `whole_run`."""
    return {name for name, phase in span["phases"].items() if phase["seconds"]}


@dataclass
class Run:
    folder: Path
    exit_code: int  # As a shell gives it: 128 + N after signal N.
    stdout: str
    stderr: str
    strays: list  # The command lines of the processes that outlived `trainprof run`.

    @cached_property
    def report(self):
        return load_report(self.folder)


class Launch:
    """`trainprof run` as a terminal's foreground job, with its output in `scratch`/run."""

    def __init__(self, scratch, command, options=QUICK, env=None):
        self.folder = scratch / "run"
        self.process = subprocess.Popen(
            [str(word) for word in (TRAINPROF, "run", *options, "-o", self.folder, *command)],
            env=make_env(env),
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test suite started in the background would hand down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._family = {psutil.Process(self.process.pid)}
        self._reader = ThreadPoolExecutor(1)
        self._output = self._reader.submit(self.process.communicate)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._kill_family()
        self._reader.shutdown()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = self._output.done()
            if condition():
                return
            assert not ended, f"the run ended early:\n{self._output.result()[1]}"
            assert time.monotonic() < deadline, "the run hangs"
            if self.process.returncode is None:
                with suppress(psutil.NoSuchProcess):
                    self._family.update(psutil.Process(self.process.pid).children(recursive=True))
            time.sleep(0.1)

    def finish(self):
        self.wait_until(lambda: self.process.poll() is not None)
        # Some helpers, such as multiprocessing's resource tracker, leave just after their parent.
        deadline = time.monotonic() + 10
        while (strays := self._list_living()) and time.monotonic() < deadline:
            time.sleep(0.1)
        self._kill_family()
        output, code = self._output.result(PATIENCE_SECONDS), self.process.returncode
        return Run(self.folder, 128 - code if code < 0 else code, *output, strays)

    def _list_living(self):
        living = []
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process.cmdline())
        return living

    def _kill_family(self):
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def python(script, *arguments):
    """The end of a `trainprof run` line for a script in tests/scripts, or at a full path."""
    return ["--", sys.executable, SCRIPTS / script, *arguments]


def profile_command(scratch, command, options=QUICK, env=None, exit_code=0):
    with Launch(scratch, command, options, env) as launch:
        run = launch.finish()
    assert run.exit_code == exit_code, run.stderr
    return run


def profile_in_turn(scratch, scripts, options=QUICK):
    """Several scripts for the price of one start. `scripts` maps names to a script and arguments.

    They share one `trainprof run`, which is then taken apart into a Run for each.
    """
    commands = [[str(word) for word in python(*words)[2:]] for words in scripts.values()]
    whole = profile_command(scratch, python("in_turn.py", json.dumps(commands)), options)
    endings = json.loads((scratch / "endings.json").read_text())
    runs = {}
    for name, (pid, exit_code) in zip(scripts, endings, strict=True):
        assert exit_code == 0, f"{name} failed:\n{whole.stderr}"
        others = shutil.ignore_patterns(*(f"{other}.*" for other, _ in endings if other != pid))
        folder = shutil.copytree(whole.folder, scratch / name, ignore=others)
        runs[name] = replace(whole, folder=folder)
    return runs
