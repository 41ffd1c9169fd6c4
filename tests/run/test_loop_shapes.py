"""Each loop of benchmarks/loops is counted, and split into phases, as by its own stopwatch."""

import json
import re

import pytest
from helpers import LOOPS, PHASES, QUICK, find_timed_phases, list_warnings, profile_command, python

SHAPES = sorted(path.stem for path in LOOPS.glob("*.py") if path.stem != "common")
ITERATIONS = 12


def profile_loop(scratch, shape, options=QUICK, iterations=ITERATIONS):
    truth = scratch / "truth.json"
    command = python(LOOPS / f"{shape}.py", "--iterations", iterations, "--truth", truth)
    return profile_command(scratch, command, options), json.loads(truth.read_text())


@pytest.mark.parametrize("shape", SHAPES)
def test_iterations_and_phases_match_the_stopwatch(shape, tmp_path):
    assigned = ("--phase", "data=get_batch") if shape == "no_loader" else ()
    run, rows = profile_loop(tmp_path, shape, (*QUICK, *assigned))
    report, window = run.report, run.report["window"]

    assert report["iterations"] == len(rows) == ITERATIONS
    assert (window["start"], window["stop"], window["iterations"]) == (2, 8, 6)
    assert (report["complete"], report["exit_code"]) == (True, 0)
    assert not {"capture-fault", "phase-not-found", "short-run"} & set(list_warnings(report))
    for span, timed_rows in ((window, rows[2:8]), (report["whole_run"], rows)):
        lapped = set().union(*timed_rows)
        # Every loop has a little `other` between its laps, whether or not it has any on purpose.
        # Compiling makes log records of its own.
        unlapped = {"other", "logging"} if "compiled" in shape and span is not window else {"other"}
        assert lapped <= find_timed_phases(span) <= lapped | unlapped
        assert set(span["phases"]) == PHASES
        measured = [phase for phase in span["phases"].values() if phase["seconds"] is not None]
        assert sum(p["seconds"] for p in measured) == pytest.approx(span["seconds"], rel=1e-4)
        assert sum(p["share"] for p in measured) == pytest.approx(1, abs=1e-3)


def test_loading_without_a_loader_is_null_and_its_function_is_named(tmp_path):
    # The default window, so that there are samples enough to find the function by.
    run, _ = profile_loop(tmp_path, "no_loader", ["--no-trace"], iterations=52)
    report = run.report

    assert (report["window"]["start"], report["window"]["stop"]) == (10, 50)
    assert report["iterations"] == 52
    assert report["window"]["phases"]["data"].items() >= {"seconds": None, "share": None}.items()
    assert report["whole_run"]["phases"]["data"].items() >= {"seconds": None, "share": None}.items()
    [message] = [w["message"] for w in report["warnings"] if w["id"] == "no-loader"]
    assert re.search(r"--phase data=\S*get_batch", message)


def test_window_epoch_covers_one_epoch_and_its_end(tmp_path):
    run, _ = profile_loop(tmp_path, "epochs", ["--window", "epoch", "--no-trace"], iterations=30)
    window = run.report["window"]

    assert window["iterations"] == window["stop"] - window["start"] == 6
    assert window["start"] % 6 == 0
    assert find_timed_phases(window) >= PHASES - {"other"}
    assert not {"no-validation", "part-of-epoch", "short-run"} & set(list_warnings(run.report))
