"""The warnings on a change's verdict, each with its cause and a near miss."""

from types import SimpleNamespace as Fields

import pytest

from trainprof.profiler.verdict.trials.warnings import list_trial_warnings


def list_ids(runs=3, later_seconds=0.0, first_loading=2.0, trial_loading=2.0):
    """Every run has 100 iterations in 10 s."""
    side = Fields(runs=[Fields(phases={"data": trial_loading}, timing=Fields(iterations=100))])
    speed = Fields(runs=runs, later_seconds=later_seconds, after_seconds=10.0)
    window = Fields(iterations=100, seconds=10.0, phases={"data": Fields(seconds=first_loading)})
    duel = Fields(speed=speed, before=side, after=side)
    return [each.id for each in list_trial_warnings(duel, Fields(window=window))]


@pytest.mark.parametrize(
    ("settings", "ids"),
    [
        ({}, []),
        ({"runs": 2}, ["few-runs"]),
        ({"later_seconds": 1.1}, ["slower-start"]),
        ({"later_seconds": 0.9}, []),
        ({"first_loading": 4.1}, ["page-cache"]),
        ({"first_loading": 3.9}, []),
        ({"first_loading": 0.9, "trial_loading": 0.1}, []),
        ({"first_loading": None}, []),
    ],
)
def test_a_warning_needs_its_cause(settings, ids):
    assert list_ids(**settings) == ids
