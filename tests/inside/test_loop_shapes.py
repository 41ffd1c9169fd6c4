"""Each loop of benchmarks/loops is counted, and split into phases, as by its own stopwatch."""

import json
from collections import defaultdict
from statistics import median_low

import numpy as np
import pytest
from helpers import (
    LOOPS,
    PHASES,
    QUICK,
    find_timed_phases,
    list_warnings,
    profile_command,
    profile_in_turn,
    python,
)

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.store.run import open_run

# Those that spawn a Python or need options, with the options.
ALONE = {"child_process": (), "spawn_workers": (), "no_loader": ("--phase", "data=get_batch")}
FORKED = sorted({path.stem for path in LOOPS.glob("*.py")} - {"common", *ALONE})
ITERATIONS = 16
TOLERANCE = 0.02  # of an iteration


def make_words(scratch, shape, iterations=ITERATIONS):
    return LOOPS / f"{shape}.py", "--iterations", iterations, "--truth", scratch / f"{shape}.json"


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("shapes")
    return profile_in_turn(scratch, {shape: make_words(scratch, shape) for shape in FORKED})


@pytest.mark.xdist_group("shapes")
@pytest.mark.parametrize("shape", FORKED)
def test_a_loop_matches_its_stopwatch(forked, shape):
    check_against_stopwatch(forked[shape], shape)


@pytest.mark.parametrize("shape", ALONE)
def test_a_loop_with_a_command_of_its_own_matches_its_stopwatch(shape, tmp_path):
    run = profile_command(tmp_path, python(*make_words(tmp_path, shape)), (*QUICK, *ALONE[shape]))
    check_against_stopwatch(run, shape)


def check_against_stopwatch(run, shape):
    rows = json.loads(run.folder.with_name(f"{shape}.json").read_text())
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

    timeline = analyse(open_run(run.folder).repeats[0]).measured.timeline
    seen = timeline.phase_seconds()
    # The stopwatch also counts the profiler's own work, which is in no phase.
    own_seconds = np.diff(timeline.edges_ns) / 1e9 - seen.sum(axis=1)
    errors = defaultdict(list)
    for number, row in enumerate(rows[2:-1], 3):
        for phase in PHASES:
            ours, true = seen[phase][number], row.get(phase, 0)
            if ours or true:
                error = max(ours - true, true - ours - own_seconds[number], 0)
                errors[phase].append(error / sum(row.values()))
    if shape == "fetch_ahead":
        del errors["other"]  # Its stopwatch counts that in the next iteration.
    # The script may be held up between a call and its lap, so the median error is what counts.
    assert {x: each for x, each in errors.items() if median_low(each) > TOLERANCE} == {}


def test_loading_without_a_loader_is_timed_with_no_option(tmp_path):
    command = python(*make_words(tmp_path, "no_loader", iterations=52))
    report = profile_command(tmp_path, command, ["--no-trace"]).report

    assert (report["window"]["start"], report["window"]["stop"]) == (10, 50)
    assert report["iterations"] == 52
    assert "data" in find_timed_phases(report["window"])
    assert "no-loader" not in list_warnings(report)


def test_window_epoch_covers_one_epoch_and_its_end(tmp_path):
    command = python(*make_words(tmp_path, "epochs", iterations=30))
    run = profile_command(tmp_path, command, ["--window", "epoch", "--no-trace"])
    window = run.report["window"]

    assert window["iterations"] == window["stop"] - window["start"] == 6
    assert window["start"] % 6 == 0
    assert find_timed_phases(window) >= PHASES - {"other"}
    assert not {"no-validation", "part-of-epoch", "short-run"} & set(list_warnings(run.report))
