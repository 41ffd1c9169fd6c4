"""`profile()` in a script or a notebook, used four times in one process."""

import json
import sys
from pathlib import Path

import pytest
from helpers import SCRIPTS, execute, find_timed_phases, load_report

import trainprof.profiler

pytestmark = pytest.mark.xdist_group("python-api")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def notes(scratch):
    result = execute(sys.executable, SCRIPTS / "notebook.py", cwd=scratch)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_phases_are_detected_and_the_reports_written_on_leaving(notes, scratch):
    report = load_report(scratch / "automatic")

    assert notes["report"]
    assert {"report.html", "profile.speedscope.json"} <= set(notes["files"])
    assert (report["complete"], report["iterations"]) == (True, 20)
    assert find_timed_phases(report["window"]) - {"other"} == {"data", "compute", "validation"}
    assert report["operators"]


@pytest.mark.usefixtures("notes")
def test_marks_override_detection(scratch):
    report = load_report(scratch / "marked")

    assert report["iterations"] == 10  # Detection alone would count each of the 30 updates.
    assert find_timed_phases(report["window"]) - {"other"} == {"data", "compute", "checkpoint"}
    assert not report["operators"]


def test_stop_leaves_the_block_early_and_the_process_alive(notes, scratch):
    report = load_report(scratch / "stopped")

    assert "reached the block's end" not in notes
    assert notes["updates before the stop"] == 8
    assert (report["complete"], report["window"]["iterations"]) == (True, 6)


def test_an_exception_passes_through_and_leaves_an_incomplete_run(notes, scratch):
    report = load_report(scratch / "failed")

    assert notes["caught"] == "the user's own"
    assert (report["complete"], report["iterations"]) == (False, 5)


@pytest.mark.parametrize("block", ["automatic", "marked", "stopped", "failed"])
def test_leaving_restores_everything(notes, block):
    assert notes["changes"][block] == []


@pytest.mark.parametrize("output", [None, "run"])
@pytest.mark.parametrize(
    "make", [trainprof.profiler.profile, lambda path: trainprof.profiler.ProfilerHook(path).profile]
)
def test_the_folder_stays_put_when_the_script_changes_directory(
    make, output, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = make(output)
    folder = run.folder.resolve()
    monkeypatch.chdir(tmp_path.parent)

    assert run.folder.resolve() == folder
    assert folder.is_relative_to(tmp_path)


@pytest.mark.parametrize("name", trainprof.profiler.__all__)
def test_every_public_name_can_be_imported(name):
    assert getattr(trainprof.profiler, name).__name__ == name


def test_an_optimizer_made_inside_the_block_is_left_unwrapped(notes):
    package = Path(trainprof.profiler.__file__).parent
    assert [name for name in notes["callers"] if Path(name).is_relative_to(package)] == []
