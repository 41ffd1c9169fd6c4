"""Whose fault a rehearsal's failure is, given how the repeat went."""

import pytest
from msgspec.structs import replace

from trainprof.profiler.launch.preview import choose_uncut_span, judge_failures
from trainprof.profiler.store.records import CUTS, SCRIPT, UNSURE, Failure

FIRST = Failure(
    place=("train.py", 88),
    message="RuntimeError: *** 3 *** 4",
    time_ns=0,
    iterations=10_000,
    epochs=9,
    seconds=1000,
    follows_watching=True,
    follows_cut=True,
    follows_side_cut=False,
    is_first_chance=False,
    looks_like_a_gap=False,
    is_ours=False,
)


@pytest.mark.parametrize(
    ("changes", "blame"),
    [
        ({}, SCRIPT),
        ({"looks_like_a_gap": True}, SCRIPT),
        ({"looks_like_a_gap": True, "is_first_chance": True}, UNSURE),
        ({"looks_like_a_gap": True, "is_first_chance": True, "follows_cut": False}, SCRIPT),
        ({"message": "RuntimeError: *** 3 *** 900"}, UNSURE),
        ({"place": ("train.py", 12)}, UNSURE),
        ({"iterations": 11_000}, CUTS),
        ({"is_ours": True}, CUTS),
    ],
)
def test_only_a_failure_that_other_cuts_leave_alone_is_the_scripts(changes, blame):
    assert judge_failures(FIRST, replace(FIRST, **changes)) == blame


@pytest.mark.parametrize(
    ("changes", "budget", "start"),
    [
        ({}, 3600, 9900),
        ({}, 10, 9950),
        ({"looks_like_a_gap": True, "is_first_chance": True}, 3600, 0),
        ({"seconds": 9}, 60, 0),
    ],
)
def test_as_much_is_repeated_whole_as_the_doubt_needs_and_the_budget_allows(changes, budget, start):
    assert choose_uncut_span(replace(FIRST, **changes), budget) == (pytest.approx(start), 10_002)
