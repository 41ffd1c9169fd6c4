import math

import numpy as np
import pytest

from trainprof.profiler.tuning.judging import judge_phases, judge_total
from trainprof.profiler.tuning.learning import check_learning
from trainprof.profiler.tuning.measurement import Measurement


def run(losses=(), every=None, samples=16, workers=(0,), **seconds):
    return Measurement(
        seconds={"compute": 0.06, "data": 0.04, "validation": 0.0, **seconds},
        iterations=49,
        wall_seconds=10,
        every=every or {},
        samples=samples,
        workers=workers,
        losses=list(losses),
    )


def test_a_slow_spell_of_the_machine_does_not_hide_a_saving():
    before, after = [run(validation=0.05)], [run(compute=0.09, data=0.06, validation=0.015)]
    assert judge_total(before, after, {}).speedup.value < 1
    assert judge_phases(before, after, {}).speedup.value == pytest.approx(0.15 / 0.11)


def test_workers_are_judged_on_the_whole_iteration_since_they_slow_compute():
    gain = judge_phases([run()], [run(data=0.003, compute=0.07, workers=(2,))], {})
    assert (gain.moved, gain.speedup.value) == (None, pytest.approx(0.1 / 0.073))


def test_a_larger_batch_is_compared_sample_for_sample_and_counts_as_changed_learning():
    before, after = [run()], [run(compute=0.16, data=0.16, samples=64)]
    assert judge_phases(before, after, {}).speedup.value == pytest.approx(1.25)
    assert check_learning(before, after).detail == "An update takes 64 samples, not 16."


def test_a_validation_that_is_only_postponed_is_still_paid_for():
    before = [run(validation=0.05, every={"validation": 10})]
    postponed, gone = (judge_total(before, [run()], x) for x in ({"validation": 0}, {}))
    assert postponed.after_seconds == pytest.approx(0.1 + 0.5 / 50)
    assert (postponed.postponed, gone.after_seconds) == (["validation"], pytest.approx(0.1))


def test_a_validation_beyond_any_trial_is_paid_for_at_the_period_that_was_asked():
    before = [run(validation=0.2, every={"validation": 100})]
    assert judge_total(before, [run()], {"validation": 2000}).after_seconds == pytest.approx(0.11)
    assert judge_total(before, [run()], {"validation": 0}).speedup.value == pytest.approx(1)


def curve(seed, rate=0.02, noise=0.15):
    steps = np.arange(49)
    return 2 * np.exp(-rate * steps) + np.random.default_rng(seed).normal(0, noise, len(steps))


def verdict(baselines, *trials):
    return check_learning([run(x) for x in baselines], [run(x) for x in trials]).verdict


def test_only_equal_losses_are_identical():
    assert verdict([curve(0)], curve(0)) == "identical"
    assert verdict([[math.nan, *curve(0)]], [math.nan, *curve(0)]) == "identical"
    assert verdict([curve(0)], curve(0) + 1e-7) == "no-difference-seen"


def test_other_batches_are_no_difference():
    verdicts = {verdict([curve(seed)], curve(seed + 1000)) for seed in range(200)}
    assert verdicts == {"no-difference-seen"}


@pytest.mark.parametrize(
    "losses",
    [curve(1, rate=0.0), curve(0, rate=0.024), curve(1) * 1.3, [*curve(0)[:-1], math.inf]],
    ids=["no learning", "the same batches, a little faster", "scaled", "overflow"],
)
def test_a_real_difference_is_changed(losses):
    assert verdict([curve(0)], losses) == "changed"


def test_a_script_that_differs_from_itself_is_allowed_as_much():
    trial = curve(2) + 0.3
    assert verdict([curve(0), curve(0)], trial) == "changed"
    assert verdict([curve(0) - 0.15, curve(1) + 0.15], trial) == "no-difference-seen"


def test_without_losses_nothing_is_claimed():
    assert check_learning([run()], [run()]) is None
