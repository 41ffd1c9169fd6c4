"""Runs that a released version saved. Every later one must open them, so they are never remade."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import execute, load_report, trainprof

FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "run-format-1"

# Opens a run as `trainprof report` does, and prints every file that was opened or program started.
WATCH = """
import sys
from pathlib import Path
from trainprof.profiler.workflows import analyse_folder, write_reports
import trainprof.reports.pages.html, trainprof.reports.speedscope, trainprof.reports.chrome_trace
watched = ("open", "subprocess.Popen", "os.system", "os.exec", "pickle.find_class")
sys.addaudithook(lambda event, details: event in watched and print(event, details[0]))
write_reports(Path(sys.argv[1]), analyse_folder(Path(sys.argv[1])))
"""


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def test_format_1_opens_whole(saved):
    report = load_report(saved)
    seconds = {name: phase["seconds"] for name, phase in report["window"]["phases"].items()}
    products = {x["phase"]: x["calls"] for x in report["operators"] if x["name"] == "aten::addmm"}

    assert (report["complete"], report["iterations"], report["warnings"]) == (True, 24, [])
    assert report["setup_seconds"] == pytest.approx(3.8687, abs=1e-4)
    expected = {"data": 0.074, "compute": 0.5356, "validation": 0.3725, "logging": 0.01}
    expected |= {"plotting": 0, "checkpoint": 0, "other": 0.003}
    assert seconds == pytest.approx(expected, abs=1e-4)
    assert report["whole_run"]["phases"]["checkpoint"]["occurrences"] == 1
    assert report["lines"]["compute"][0]["source"] == "time.sleep(0.03)"
    assert products == {"compute": 3, "validation": 4}
    assert [module["name"] for module in report["modules"]] == ["Linear"]
    assert report["memory"]["process"]["peak_bytes"] == 776_294_400
    assert report["memory"]["split"]["parameters_bytes"] == 72
    assert {each["id"] for each in report["findings"]} == {"validate-less", "remote-data"}

    assert "time.sleep(0.03)" in (saved / "report.html").read_text()
    assert (saved / "profile.trace.json.gz").exists()
    profiles = json.loads((saved / "profile.speedscope.json").read_text())["profiles"]
    assert [each["name"] for each in profiles] == ["window 2:18", "setup", "data worker 0"]


def test_format_1_can_be_compared(saved, tmp_path):
    result = trainprof("compare", saved, shutil.copytree(saved, tmp_path / "copy"), "--json")
    assert json.loads(result.stdout)["speedup"]["value"] == pytest.approx(1)


def test_opening_a_run_reads_none_of_the_files_that_it_names_and_starts_nothing(saved):
    result = execute(sys.executable, "-c", WATCH, saved)
    events = [line.split(" ", 1) for line in result.stdout.splitlines()]

    assert result.returncode == 0, result.stderr
    assert {event for event, _ in events} == {"open"}
    assert [path for _, path in events if path.endswith(".marks")]
    assert [path for _, path in events if path.startswith(("/project", "/venv", "/python"))] == []
