"""A mistake gets one line that names the remedy, and where it can be known, nothing is started."""

import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from helpers import SCRIPTS, trainprof

from trainprof.cli import main

LEAVE_MARK = ("--", sys.executable, "-c", "open('started', 'w')")


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """The command in this process, for mistakes that are found before anything starts."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return SimpleNamespace(
            returncode=result.exit_code, stdout=result.stdout, stderr=result.stderr
        )

    return invoke


def read_error(result):
    assert result.returncode in (1, 2)
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        *[
            ([f"--window={window}", *LEAVE_MARK], "10:50")
            for window in ("50:10", "7:7", "-1:5", "ten", "1:2:3", "1.5:9", "")
        ],
        (["--phase", "loading=get_batch", *LEAVE_MARK], "data"),
        (["--phase", "get_batch", *LEAVE_MARK], "="),
        ([], "trainprof run"),
        (["--"], "trainprof run"),
        (["--", "no-such-python", "train.py"], "no-such-python"),
        (["no_such_script.py"], "no_such_script.py"),
    ],
)
def test_a_bad_command_line_starts_nothing(arguments, remedy, tmp_path, invoke):
    result = invoke("run", "-o", "run", *arguments)

    assert remedy in read_error(result)
    assert result.stdout == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("output", ["results", "results/notes.txt"])
def test_an_output_in_use_is_left_as_it_was(output, tmp_path, invoke):
    notes = tmp_path / "results" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("a week of work")

    error = read_error(invoke("run", "-o", output, *LEAVE_MARK))

    assert output in error
    assert "-o" in error
    assert sorted(tmp_path.rglob("*")) == [notes.parent, notes]
    assert notes.read_text() == "a week of work"


@pytest.mark.parametrize("script", [["-c", "print(24)"], [SCRIPTS / "inference.py"]])
def test_no_training_seen(script, tmp_path):
    result = trainprof("run", "-o", "run", "--", sys.executable, *script, cwd=tmp_path)

    assert "no training" in read_error(result).lower()
    assert result.returncode == 1
    assert result.stdout.strip().isdigit()


def test_a_script_that_fails_before_training_keeps_its_exit_code(tmp_path):
    command = ("--", sys.executable, "-c", "raise SystemExit(5)")
    result = trainprof("run", "-o", "run", *command, cwd=tmp_path)

    assert result.returncode == 5
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("verb", ["report", "view"])
@pytest.mark.parametrize("folder", ["absent", "empty"])
def test_a_folder_that_holds_no_run(verb, folder, tmp_path, invoke):
    (tmp_path / "empty").mkdir()
    result = invoke(verb, folder)

    assert folder in read_error(result)
    assert result.stdout == ""
