"""Several runs a side: their noise, their order, and their findings."""

import pytest
from comparison.builders import list_warnings, record, record_in_turn

from trainprof.profiler.analysis.findings import Finding, Plan, Ratio
from trainprof.profiler.comparison import compare
from trainprof.profiler.comparison.follow_up import (
    check_prediction,
    choose_next_steps,
    follow_findings,
)


def test_one_run_a_side_is_said_and_cannot_show_a_tenth(compare_made):
    comparison = compare_made({}, {"slowed": 1.1})
    assert (comparison.verdict, list_warnings(comparison)) == ("inconclusive", ["single-run"])


def test_a_run_that_wavers_widens_its_interval(compare_made):
    comparison = compare_made({"compute": lambda n: 300 if 20 < n <= 28 else 30}, {})
    assert (comparison.speedup.value, comparison.verdict) == (pytest.approx(2.08), "inconclusive")


@pytest.mark.parametrize(
    ("after", "verdict"),
    [((1.1, 1.11, 1.09), "slower"), ((1.01, 1, 1), "same"), ((0.9, 1.4, 1.1), "inconclusive")],
)
def test_repeats_supply_the_noise(tmp_path, after, verdict):
    comparison = compare(*record_in_turn(tmp_path, (1, 1.01, 0.99), after))
    assert (comparison.verdict, comparison.warnings) == (verdict, [])
    assert comparison.after.runs_ms == pytest.approx([50 * each for each in after])


def test_runs_that_were_not_made_in_turn_or_alike_are_pointed_out(tmp_path):
    for name in ("before", "after"):
        for number in range(3):
            record(tmp_path / name, command=["python", f"{name}{number // 2}.py"])
    comparison = compare(tmp_path / "before", tmp_path / "after")
    assert list_warnings(comparison) == ["not-alternated", "mixed-runs", "mixed-runs"]
    assert "same-run" in list_warnings(compare(tmp_path / "before", tmp_path / "before"))


def test_a_run_that_broke_off_does_not_spoil_the_others(tmp_path):
    before, after = record_in_turn(tmp_path, [1], [1])
    record(after, iterations=12, exit_code=1, slowed=5)
    comparison = compare(before, after)
    assert (comparison.after.runs, comparison.speedup.value) == (1, pytest.approx(1))
    assert "runs-left-out" in list_warnings(comparison)


def test_a_lone_broken_run_is_used_with_a_warning(compare_made):
    assert "incomplete" in list_warnings(compare_made({}, {"iterations": 30, "exit_code": 1}))


def finding(id, speedup=None):
    ratio = speedup and Ratio(speedup, speedup * 0.9, speedup * 1.1)
    return Finding(id, id, None, "", "", {}, ratio)


class Reported:
    def __init__(self, *findings):
        self.findings = list(findings)


def test_findings_are_resolved_remaining_or_new():
    a, b, c, d, rare = map(finding, ("a", "b", "c", "d", "rare"), (2, 1.2, None, 1.5, 3))
    changes = follow_findings(
        [Reported(a, b, rare), Reported(a, b), Reported(b)], [Reported(b, c, d)]
    )
    assert (changes.resolved, changes.remaining, changes.new) == ([a], [b], [c, d])
    assert choose_next_steps(changes) == [d, b, c]


@pytest.mark.parametrize(
    ("resolved", "named", "predicted", "held"),
    [
        ("abc", "abc", 3, False),
        ("ab", "ab", 1 / 0.6, True),  # Each saves a fifth.
        ("az", "a", 1.25, False),  # z is another way to a's seconds.
        ("z", "z", 1.25, False),
    ],
)
def test_the_prediction_covers_what_was_resolved(resolved, named, predicted, held):
    plan = Plan(["a", "b", "c"], Ratio(3, 2.5, 3.5))
    findings = [finding(id, 1.25) for id in resolved]
    prediction = check_prediction(findings, plan, measured=Ratio(1.7, 1.6, 1.8))
    assert (prediction.findings, prediction.held) == (list(named), held)
    assert prediction.predicted.value == pytest.approx(predicted)


def test_nothing_is_predicted_of_findings_that_promised_nothing():
    assert check_prediction([finding("a")], None, Ratio(1, 1, 1)) is None
