import math
import random

import pytest

from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.verdict.comparison.shares import estimate_by_shares
from trainprof.profiler.verdict.comparison.statistics import (
    estimate_change,
    estimate_speedup,
    find_rounds,
    judge_speedup,
    t_quantile,
)


@pytest.mark.parametrize(
    ("freedom", "tabulated"), [(2, 4.303), (4, 2.776), (8, 2.306), (30, 2.042), (math.inf, 1.96)]
)
def test_critical_values_match_the_tables(freedom, tabulated):
    assert t_quantile(freedom) == pytest.approx(tabulated, rel=0.01)


def test_the_interval_is_welchs():
    # Each side has a variance of 2.5, so the difference has a standard error of 1, on 8 degrees.
    change = estimate_change([1, 2, 3, 4, 5], [11, 12, 13, 14, 15])
    assert (change.low, change.value, change.high) == pytest.approx((7.694, 10, 12.306), abs=1e-3)


def test_swapping_the_sides_inverts_the_ratio():
    before, after = [1.0, 1.2, 1.1], [0.5, 0.7, 0.6, 0.55]
    forth, back = estimate_speedup(before, after), estimate_speedup(after, before)
    assert (forth.value * back.value, forth.low * back.high) == pytest.approx((1, 1))


def test_one_run_a_side_allows_for_a_quarter():
    speedup = estimate_speedup([1], [1])
    assert (speedup.low, speedup.high) == pytest.approx((0.8, 1.25), abs=0.005)


def test_two_runs_that_happen_to_agree_prove_no_quiet():
    assert judge_speedup(estimate_speedup([1.1, 1.1], [1, 1])) == "inconclusive"


def test_a_single_run_is_as_noisy_as_the_other_side_shows():
    noisy = [1, 2, 0.5, 1.5, 0.7]
    assert judge_speedup(estimate_speedup(noisy, [0.5])) == "inconclusive"


@pytest.mark.parametrize("runs", [(1, 1), (2, 2), (3, 3), (5, 5), (1, 5), (3, 10)])
def test_intervals_hold_the_truth_19_times_in_20(runs):
    chance = random.Random(0)
    held = 0
    for _ in range(1000):
        before, after = ([chance.lognormvariate(0, 0.08) for _ in range(n)] for n in runs)
        speedup = estimate_speedup([1.3 * each for each in before], after)
        held += speedup.low <= 1.3 <= speedup.high
    assert 925 <= held <= 990


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [
        (Ratio(1.1, 1.01, 1.2), "faster"),
        (Ratio(0.9, 0.8, 0.99), "slower"),
        (Ratio(1.01, 1.005, 1.015), "same"),
        (Ratio(1.0, 0.96, 1.04), "same"),
        (Ratio(1.0, 0.9, 1.1), "inconclusive"),
        (Ratio(1.5, 0.99, 2.3), "inconclusive"),
    ],
)
def test_verdicts(ratio, verdict):
    assert judge_speedup(ratio) == verdict


def in_turn(pairs):
    return find_rounds([False, True] * pairs)


def test_pairs_show_a_gain_that_the_machines_changing_speed_hides():
    before, after = [266, 342, 411], [239, 323, 387]
    unpaired, paired = (estimate_speedup(before, after, rounds=x) for x in ((), in_turn(3)))
    assert (unpaired.low, unpaired.high) == pytest.approx((0.63, 1.83), abs=0.01)
    assert (paired.low, paired.high) == pytest.approx((1.00, 1.16), abs=0.01)
    assert judge_speedup(paired) == "faster"


def test_two_pairs_are_too_few():
    assert estimate_speedup([2, 3], [1, 2], rounds=in_turn(2)) == estimate_speedup([2, 3], [1, 2])


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("ababab", "0/0 1/1 2/2"),
        ("abbaab", "0/0 1/1 2/2"),
        ("abaabab", "0/0 12/1 3/2"),  # The second b failed.
        ("abababbb", "0/0 1/1 2/234"),
        ("aaabbb", "012/012"),
        ("aa", ""),
    ],
)
def test_every_run_joins_a_round_with_its_neighbours(order, expected):
    rounds = find_rounds([letter == "b" for letter in order])
    spelled = ["/".join("".join(map(str, side)) for side in each[:2]) for each in rounds]
    assert spelled == expected.split()


def count_verdicts(order, *, noise, shared_noise=0.0, trend=0.0, gain=1.0, trials=2000):
    """The share of trials called faster or slower: without the pairing, and with it.

    `shared_noise` is common to two neighbours, and `trend` what each run adds to the next.
    """
    chance, called = random.Random(0), [0, 0]
    rounds = find_rounds([letter == "b" for letter in order])
    for _ in range(trials):
        shared = [chance.gauss(0, shared_noise) for _ in order]
        sides = {"a": [], "b": []}
        for n, letter in enumerate(order):
            seconds = chance.lognormvariate(shared[n // 2] + trend * n, noise)
            sides[letter].append(seconds / gain if letter == "b" else seconds)
        for index, used in enumerate(((), rounds)):
            speedup = estimate_speedup(sides["a"], sides["b"], rounds=used)
            called[index] += judge_speedup(speedup) in ("faster", "slower")
    return called[0] / trials, called[1] / trials


ORDERS = ["ab" * 3, "ab" * 5, "abba" * 2, "abaababab", "abababbb"]


@pytest.mark.parametrize("order", ORDERS)
def test_pairing_runs_that_share_no_noise_adds_no_false_alarms(order):
    unpaired, paired = count_verdicts(order, noise=0.08)
    assert paired <= unpaired + 0.005


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("machine", [{"shared_noise": 0.15}, {"trend": 0.03}], ids=str)
def test_shared_noise_and_trends_are_not_taken_for_a_change(order, machine):
    assert count_verdicts(order, noise=0.02, trials=500, **machine)[1] <= 0.05


def test_five_pairs_find_a_tenth_on_a_noisy_machine():
    unpaired, paired = count_verdicts("ab" * 5, noise=0.03, shared_noise=0.15, gain=1.1, trials=500)
    assert unpaired < 0.1
    assert paired > 0.8


def test_shares_allow_for_other_phases_that_the_change_touched_too():
    # A phase grows from 20 to 50 of 100 ms, and the 80 beside it grow by 1.5% in every run.
    speedup = estimate_by_shares([20 / 100] * 5, [50 / 131.2] * 5)
    assert speedup.low < 100 / 131.2 < speedup.high < 0.8
