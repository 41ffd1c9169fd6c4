"""Several runs a side: their noise, their order, and their findings."""

import pytest
from comparison.builders import every, list_warnings, record, record_in_turn

from trainprof.profiler import compare
from trainprof.profiler.analysis.schema import Finding, Ratio
from trainprof.profiler.verdict.comparison.follow_up import (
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


def test_runs_made_in_turn_are_compared_in_pairs(tmp_path):
    folders = record_in_turn(tmp_path, (2.66, 3.42, 4.11), (2.39, 3.23, 3.87), data=1, compute=99)
    comparison = compare(*folders)
    assert (comparison.verdict, comparison.pairs, comparison.cause) == ("faster", 3, "compute")
    assert (comparison.speedup.low, comparison.speedup.high) == pytest.approx((1, 1.16), abs=0.01)
    assert comparison.phases["compute"].verdict == "faster"
    assert compare(*reversed(folders)).speedup.high == pytest.approx(1 / comparison.speedup.low)
    assert compare(folders[0], folders[0]).pairs is None


def test_a_run_that_failed_does_not_shift_the_later_pairs(tmp_path):
    for number, luck in enumerate((1, 1.5, 1.5, 0.7, 1.2)):
        record(tmp_path / "before", slowed=luck)
        failure = {"iterations": 12, "exit_code": 1} if number == 1 else {}
        record(tmp_path / "after", slowed=luck / 1.1, **failure)
    comparison = compare(tmp_path / "before", tmp_path / "after")
    assert (comparison.verdict, comparison.pairs) == ("faster", 4)
    assert comparison.speedup.value == pytest.approx(1.1)


def test_the_total_is_no_surer_than_the_phase_that_holds_all_of_its_change(compare_made):
    # Loading and compute waver against each other, so the total looks steady.
    def waver(ms, by):
        return lambda iteration: ms + by * (1 if (iteration - 11) // 8 % 2 else -1)

    comparison = compare_made({"data": waver(60, 25), "compute": waver(40, -25)}, {"compute": 45})
    assert comparison.phases["data"].verdict == comparison.verdict == "inconclusive"
    assert comparison.speedup.low <= 1 < 1.5 < comparison.speedup.value


def compare_on_a_noisy_machine(scratch, after, **common):
    for luck in ((1, 1.25), (1.3, 0.8), (0.8, 1), (1.2, 0.85), (0.85, 1.15)):
        record(scratch / "before", slowed=luck[0], **common)
        record(scratch / "after", slowed=luck[1], **{**common, **after})
    return compare(scratch / "before", scratch / "after")


def test_a_phase_that_moved_is_measured_by_the_others_where_runs_vary(tmp_path):
    comparison = compare_on_a_noisy_machine(tmp_path, {"data": 35})

    assert (comparison.verdict, comparison.cause) == ("slower", "data")
    assert comparison.speedup.value == pytest.approx(50 / 65)
    assert (comparison.judged_on, list_warnings(comparison)) == (["data"], ["noisy-machine"])


@pytest.mark.parametrize(
    "after",
    [
        pytest.param({}, id="nothing changed"),
        pytest.param({"data": 5, "workers": 2}, id="workers may slow compute"),
        pytest.param({"data": 5, "compute": 36}, id="the others did not keep in step"),
    ],
)
def test_shares_give_no_verdict_where_they_could_mislead(tmp_path, after):
    comparison = compare_on_a_noisy_machine(tmp_path, after, plotting=20)
    assert (comparison.verdict, comparison.judged_on) == ("inconclusive", None)


def test_runs_that_were_not_made_in_turn_or_alike_are_pointed_out(tmp_path):
    for name in ("before", "after"):
        for number in range(3):
            record(tmp_path / name, command=["python", f"{name}{number // 2}.py"])
    comparison = compare(tmp_path / "before", tmp_path / "after")
    assert comparison.pairs is None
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
    return Finding(id, id, None, "", "", {}, ratio, key=id)


class Reported:
    def __init__(self, *findings):
        self.findings = list(findings)


def test_findings_are_resolved_remaining_or_new():
    a, b, c, d, rare = map(finding, ("a", "b", "c", "d", "rare"), (2, 1.2, None, 1.5, 3))
    changes = follow_findings(
        [Reported(a, b, rare), Reported(a, b), Reported(b)], [Reported(b, c, d)], left_out=[]
    )
    assert (changes.resolved, changes.remaining, changes.new) == ([a], [b], [c, d])
    assert choose_next_steps(changes) == [d, b, c]


SLOW = {"validation": every(10, 500), "plotting": 50}  # a third of the time each


@pytest.mark.parametrize(
    ("mended", "resolved", "predicted", "held"),
    [
        ({"plotting": 0}, {"plot-less"}, 1.5, True),
        ({"plotting": 0, "validation": every(50, 500)}, {"plot-less", "validate-less"}, 2.5, True),
        ({"plotting": 0, "compute": 130}, {"plot-less"}, 1.5, False),
    ],
)
def test_the_prediction_covers_what_was_resolved(compare_made, mended, resolved, predicted, held):
    prediction = compare_made({}, mended, **SLOW).prediction
    assert (set(prediction.findings), prediction.held) == (resolved, held)
    assert prediction.predicted.value == pytest.approx(predicted, rel=0.1)


def test_advice_that_is_given_again_still_counts_as_followed(compare_made):
    cheaper = {"validation": every(50, 500), "data": 1, "compute": 9}
    comparison = compare_made({"validation": every(10, 200)}, cheaper, iterations=200)
    assert [each.id for each in comparison.findings.remaining] == ["validate-less"]
    assert "validate-less" in comparison.prediction.findings


def test_stopping_early_resolves_nothing(compare_made):
    short = {"window": (10, 25), "iterations": 25, "stopped": True}
    comparison = compare_made({"iterations": 150}, short, validation=every(30, 1500))
    assert (comparison.findings.resolved, comparison.prediction) == ([], None)
