"""However a run ends, it leaves a readable folder and no process behind."""

import os
import signal

import pytest
from helpers import LOOPS, QUICK, Launch, list_warnings, profile_command, python

# The window stays open, so that the end comes while the sampler is attached.
OPEN_WINDOW = ("--window", "2:100000", "--no-trace")

ENDINGS = {
    "exception": (1, lambda launch, _: (launch.folder.parent / "fail").touch()),
    "ctrl-c": (130, lambda launch, _: os.killpg(launch.process.pid, signal.SIGINT)),
    "sigterm-to-trainprof": (143, lambda launch, _: launch.process.terminate()),
    "sigterm": (143, lambda _, script_pid: os.kill(script_pid, signal.SIGTERM)),
    "sigkill": (137, lambda _, script_pid: os.kill(script_pid, signal.SIGKILL)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_broken_run_is_readable_and_marked_incomplete(ending, tmp_path):
    exit_code, end = ENDINGS[ending]
    with Launch(tmp_path, python("endless.py"), OPEN_WINDOW) as launch:
        launch.wait_until((tmp_path / "ready").exists)
        end(launch, int((tmp_path / "ready").read_text()))
        run = launch.finish()

    assert run.exit_code == exit_code, run.stderr
    assert run.strays == []
    assert (run.report["complete"], run.report["exit_code"]) == (False, exit_code)
    assert "incomplete" in list_warnings(run.report)
    # Of the 30 iterations before `ready`, at most the last second's 20 may be lost.
    assert run.report["iterations"] >= 10
    assert run.report["window"]["phases"]["compute"]["seconds"] > 0
    assert (run.folder / "report.html").is_file()
    if ending == "exception":
        assert "RuntimeError: the loss is not a number" in run.stderr
    assert run.stderr.count("Traceback") == (ending in ("exception", "ctrl-c"))


def test_the_report_is_written_while_training_goes_on(tmp_path):
    with Launch(tmp_path, python("endless.py")) as launch:
        launch.wait_until((launch.folder / "report.html").exists)
        launch.wait_until((tmp_path / "ready").exists)
        (tmp_path / "finish").touch()
        run = launch.finish()

    assert (run.exit_code, run.strays) == (0, [])
    assert (run.report["complete"], run.report["iterations"]) == (True, int(run.stdout))
    assert run.report["window"]["iterations"] == 6


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("stopped")
    return profile_command(scratch, python("stubborn.py"), ["--window", "2:8", "--stop"])


@pytest.mark.xdist_group("stopped")
class TestStop:
    def test_ends_training_once_the_window_and_the_trace_are_done(self, stopped):
        assert stopped.report["window"]["iterations"] == 6
        assert stopped.report["operators"]
        assert 8 < stopped.report["iterations"] < 200

    def test_is_no_failure(self, stopped):
        assert (stopped.report["complete"], stopped.report["exit_code"]) == (True, 0)
        assert "Traceback" not in stopped.stderr

    def test_runs_no_except_finally_atexit_or_signal_handler(self, stopped):
        assert list(stopped.folder.parent.glob("ran-*")) == []

    def test_leaves_no_worker(self, stopped):
        assert stopped.strays == []

    def test_flushes_stdout(self, stopped):
        steps = range(1, stopped.report["iterations"] + 1)
        assert stopped.stdout.split() == [str(step) for step in steps]


def test_stop_ends_the_parent_of_a_training_child_too(tmp_path):
    command = python(LOOPS / "child_process.py", "--iterations", 200)
    run = profile_command(tmp_path, command, [*QUICK, "--stop"])

    assert run.stdout == ""  # The parent would go on to print how its child ended.
    assert run.strays == []
    assert (run.report["complete"], run.report["iterations"]) == (True, 8)
