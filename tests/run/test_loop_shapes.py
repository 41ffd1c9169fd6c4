"""Each loop of benchmarks/loops is counted, and split into phases, as by its own stopwatch."""

import json
import re
import shutil

import pytest
from helpers import (
    LOOPS,
    PHASES,
    QUICK,
    find_timed_phases,
    list_warnings,
    load_report,
    profile_command,
    python,
)

# Those that spawn a Python or need options, with the options.
ALONE = {"child_process": (), "spawn_workers": (), "no_loader": ("--phase", "data=get_batch")}
FORKED = sorted({path.stem for path in LOOPS.glob("*.py")} - {"common", *ALONE})
ITERATIONS = 12


def profile_loop(scratch, shape, options=QUICK, iterations=ITERATIONS):
    truth = scratch / "truth.json"
    command = python(LOOPS / f"{shape}.py", "--iterations", iterations, "--truth", truth)
    return profile_command(scratch, command, options), json.loads(truth.read_text())


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """Each forked shape's report and stopwatch, from one `trainprof run` that is taken apart."""
    scratch = tmp_path_factory.mktemp("shapes")
    loops = [LOOPS / f"{shape}.py" for shape in FORKED]
    run = profile_command(scratch, python("in_turn.py", ITERATIONS, *loops))
    endings = re.findall(r"^ended (\w+) (\d+) (\S+)$", run.stdout, re.MULTILINE)

    def load(shape):
        [(pid, exit_code)] = [ending for name, *ending in endings if name == shape]
        assert exit_code == "0", run.stderr
        others = [f"{other}.*" for _, other, _ in endings if other != pid]
        shutil.copytree(run.folder, scratch / shape, ignore=shutil.ignore_patterns(*others))
        return load_report(scratch / shape), json.loads((scratch / f"{shape}.json").read_text())

    return load


@pytest.mark.xdist_group("shapes")
@pytest.mark.parametrize("shape", FORKED)
def test_a_loop_matches_its_stopwatch(forked, shape):
    check_against_stopwatch(shape, *forked(shape))


@pytest.mark.parametrize("shape", ALONE)
def test_a_loop_with_a_command_of_its_own_matches_its_stopwatch(shape, tmp_path):
    run, rows = profile_loop(tmp_path, shape, (*QUICK, *ALONE[shape]))
    check_against_stopwatch(shape, run.report, rows)


def check_against_stopwatch(shape, report, rows):
    window = report["window"]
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
