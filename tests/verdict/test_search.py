"""The search, on a simulated machine and its clock."""

import random
from types import SimpleNamespace

import pytest

from trainprof.profiler.source.edits import Edit
from trainprof.profiler.tuning.measurement import Measurement
from trainprof.profiler.tuning.search import Budget, Search, TrialFailedError
from trainprof.profiler.tuning.summary import summarise
from trainprof.profiler.tuning.variants import BASELINE, Variant, combine, parse_tries

PHASES = {"data": 0.034, "compute": 0.065, "validation": 0.056, "plotting": 0.025, "other": 0.0}
START_SECONDS, ITERATIONS = 5.0, 50


class Machine:
    """`effects` maps a word of a change to its factor on each phase, or to an exception."""

    def __init__(self, effects, noise=0.0, seed=0):
        self.now = 0.0
        self.order = []
        self._effects = effects
        self._noise = noise
        self._chance = random.Random(seed)

    def run(self, change, limit_seconds, attempt):
        self.order.append(change.id)
        words = [*change.tweaks, *change.arguments, *dict(change.edit.variables)]
        effects = [self._effects[word] for word in words if word in self._effects]
        if len(words) > 1 and "together" in self._effects:
            effects.append(self._effects["together"])
        seconds, extra = dict(PHASES), {"workers": (0,), "losses": [1.0] * ITERATIONS}
        for effect in effects:
            if callable(effect):
                effect = effect(self)
            for name, value in effect.items():
                if name in seconds:
                    seconds[name] *= value
                else:
                    extra[name] = value
        luck = self._chance.lognormvariate(0, self._noise)
        jitter = {phase: self._chance.lognormvariate(0, self._noise / 3) for phase in seconds}
        seconds = {phase: value * luck * jitter[phase] for phase, value in seconds.items()}
        wall = extra.pop("wall", START_SECONDS + ITERATIONS * sum(seconds.values()))
        self.now += min(wall, limit_seconds)
        if wall > limit_seconds:
            raise TrialFailedError("It hung.")
        return Measurement(seconds=seconds, iterations=ITERATIONS, wall_seconds=wall, **extra)


def edited(id, **fields):
    return Variant(id, id, edit=Edit(variables=((id, "1"),)), **fields)


def experiment(id, **fields):
    return edited(id, is_later=True, is_experiment=True, **fields)


def search(effects, changes=None, budget=285.0, noise=0.0, seed=0, keep_changed=False):
    machine = Machine(effects, noise, seed)
    if changes is None:
        changes = [edited(id) for id in effects if id != "together"]
    found = Search(machine, changes, Budget(budget, lambda: machine.now), 14.0, keep_changed)
    found.run()
    found.machine = machine
    found.outcomes = {x.id: each.outcome for each in found.candidates for x in each.change.parts}
    return found


def raising(error, after_runs=0):
    def effect(machine):
        if len(machine.order) > after_runs:
            raise error
        return {}

    return effect


RESIZE, VALIDATE, PLOT = {"data": 0.3}, {"validation": 0.2}, {"plotting": 0.0}
WORKERS = {"data": 0.1, "compute": 1.8, "workers": (2,)}
WINNERS = {"resize": RESIZE, "validate": VALIDATE, "plot": PLOT}
TOGETHER = sum(PHASES.values()) / (0.034 * 0.3 + 0.065 + 0.056 * 0.2)


def test_winners_are_kept_and_measured_together_in_fresh_alternating_pairs():
    found = search(WINNERS)
    assert set(found.outcomes.values()) == {"kept"}
    assert found.final.gain.speedup.value == pytest.approx(TOGETHER)
    assert found.machine.order == [
        *("resize", "baseline", "validate", "plot"),
        *("plot", "baseline", "resize"),  # One run was enough for the plainest.
        *("baseline", "together", "together", "baseline", "baseline", "together"),
    ]


def test_a_bundle_that_plainly_wins_takes_one_run_before_it_is_confirmed():
    found = search(WINNERS, [combine([*map(edited, WINNERS)])])
    assert found.outcomes == dict.fromkeys(WINNERS, "kept")
    assert len(found.machine.order) == 2 + 2 * 3


@pytest.mark.parametrize(
    ("effect", "outcome"),
    [
        (raising(TrialFailedError("It crashed.")), "failed"),
        ({"compute": 4}, "slower"),
        ({"data": 0.3, "losses": [2.0] * ITERATIONS}, "changed-losses"),
        ({}, "no-gain"),
    ],
)
def test_a_bad_or_idle_member_of_a_bundle_is_found_and_left_out(effect, outcome):
    members = [edited("validate"), edited("plot"), edited("bad", phase="data")]
    found = search({**WINNERS, "bad": effect}, [combine(members)], budget=999)
    assert found.outcomes == {"validate": "kept", "plot": "kept", "bad": outcome}
    assert found.final.whole.title == "validate, plot"


def test_an_experiment_is_tried_on_top_of_the_winners():
    effects = {"validate": VALIDATE, "fused": {"compute": 0.7}, "slight": {"compute": 0.95}}
    found = search(effects, [edited("validate"), experiment("fused"), experiment("slight")])
    assert found.outcomes == {"validate": "kept", "fused": "kept", "slight": "no-gain"}
    assert found.candidates[1].gain.before_seconds == pytest.approx(0.18 - 0.8 * 0.056)


def test_a_real_fifth_is_decided_in_thirteen_runs_and_an_idle_experiment_is_not_kept():
    def count_kept(effect, budget):
        runs = (search({"x": effect}, [experiment("x")], budget, 0.04, n) for n in range(100))
        return sum(bool(run.kept) for run in runs)

    assert count_kept({"compute": 0.56}, 13 * 14) >= 90
    assert count_kept({}, 13 * 14) + count_kept({}, 999) <= 1


def test_a_winner_whose_gain_is_lost_in_fresh_runs_is_not_offered():
    found = search({"fluke": lambda machine: VALIDATE if len(machine.order) <= 2 else {}})
    assert (found.outcomes, found.final) == ({"fluke": "unclear"}, None)
    assert "fresh runs measured 1.00x" in found.candidates[0].reason


def test_the_total_leaves_out_a_winner_that_the_patch_cannot_hold():
    found = search(WINNERS, [Variant("resize", "resize", {"resize": True}), edited("plot")])
    assert found.outcomes == {"resize": "kept", "plot": "kept"}
    assert found.final.gain.speedup.value == pytest.approx(0.18 / 0.155)
    assert "leaves out 1 more" in summarise(found, [], None)[1]


def test_an_experiment_whose_edit_fails_is_applied_from_outside():
    effects = {"layout": raising(TrialFailedError("It crashed.")), "tweak": {"compute": 0.3}}
    [winner] = search(effects, [experiment("layout", fallback={"tweak": True})]).kept
    assert not winner.change.edit
    assert "Its edit is not offered: It crashed." in winner.change.action


def test_the_headline_says_when_every_trial_failed():
    found = search({"bad": raising(TrialFailedError("It crashed."))})
    assert summarise(found, [], None)[1].startswith("Every trial failed")


def test_noise_of_a_shared_machine_neither_hides_a_winner_nor_flatters_workers():
    runs = [search({**WINNERS, "workers": WORKERS}, noise=0.1, seed=seed) for seed in range(60)]
    assert sum({x.change.id for x in run.kept} == set(WINNERS) for run in runs) >= 57
    assert sum(run.outcomes["workers"] == "kept" for run in runs) <= 2
    assert all(run.machine.now <= 285 for run in runs)
    intervals = [run.final.gain.speedup for run in runs if len(run.kept) == 3]
    assert sum(each.low <= TOGETHER <= each.high for each in intervals) >= 0.85 * len(intervals)


def test_a_change_that_does_nothing_is_almost_never_kept():
    runs = [search({"idle": {}}, budget=999, noise=0.1, seed=seed) for seed in range(200)]
    assert sum(bool(run.kept) for run in runs) <= 6


def test_a_flag_that_saves_in_one_phase_and_loses_more_in_compute_is_not_kept():
    assert search({"trap": {"plotting": 0.0, "compute": 1.6}}).outcomes["trap"] != "kept"


def test_a_change_to_compute_alone_is_judged_on_the_whole_iteration():
    [winner] = search({"autocast": {"compute": 0.4}}).kept
    assert winner.gain.moved is None
    assert winner.gain.speedup.value == pytest.approx(0.18 / 0.141)


def test_a_clear_loser_runs_once():
    found = search({"slow": {"compute": 3}, "plot": PLOT})
    assert found.outcomes == {"slow": "slower", "plot": "kept"}
    assert found.machine.order.count("slow") == 1


def test_what_cannot_win_never_runs():
    found = search({}, [Variant("workers", "workers", skip_reason="No core is free.")])
    assert (found.outcomes, found.machine.order) == ({"workers": "skipped"}, [])


@pytest.mark.parametrize("effect", [raising(TrialFailedError("It crashed.")), {"wall": 1e9}])
def test_a_trial_that_crashes_or_hangs_fails_alone(effect):
    found = search({"bad": effect, "plot": PLOT})
    assert found.outcomes == {"bad": "failed", "plot": "kept"}
    assert found.cut_short is None


def test_changed_losses_are_kept_only_on_request():
    effects = {"cheat": {"validation": 0.1, "losses": [2.0] * ITERATIONS}}
    [refused] = search(effects).candidates
    assert refused.outcome == "changed-losses"
    assert "is 2, against the baseline's 1" in refused.reason
    assert search(effects, keep_changed=True).final.learning.verdict == "changed"


def test_of_two_values_for_one_flag_the_faster_is_kept():
    tries = parse_tries(["--every 20", "--every 50"])
    found = search({"20": {"validation": 0.5}, "50": VALIDATE}, tries)
    assert found.outcomes == {"--every 20": "outdone", "--every 50": "kept"}


@pytest.mark.parametrize("clash", [raising(TrialFailedError("It crashed.")), {"compute": 3}])
def test_winners_that_fail_together_leave_the_best_one(clash):
    found = search({"validate": VALIDATE, "plot": PLOT, "together": clash}, budget=999)
    assert found.outcomes == {"validate": "kept", "plot": "outdone"}
    assert found.final.change.id == "validate"


@pytest.mark.parametrize("budget", [5, 30, 45, 70, 100, 130, 160, 200])
def test_the_budget_holds_and_only_what_ran_together_is_kept_together(budget):
    found = search(WINNERS, budget=budget)
    assert found.machine.now <= budget
    assert None not in found.outcomes.values()
    assert len(found.kept) <= 1 or found.final.runs


def test_ctrl_c_keeps_the_results_so_far():
    found = search({"validate": VALIDATE, "plot": PLOT, "late": raising(KeyboardInterrupt, 4)})
    assert found.was_interrupted
    assert [each.change.id for each in found.kept] == ["validate"]
    assert all(each.gain for each in found.candidates)


def test_a_baseline_that_fails_ends_the_search_with_its_reason(monkeypatch):
    run = Machine.run

    def flaky(machine, change, *others):
        if change is BASELINE and len(machine.order) > 2:
            raise TrialFailedError("The disk is full.")
        return run(machine, change, *others)

    monkeypatch.setattr(Machine, "run", flaky)
    assert "The disk is full." in search({"validate": VALIDATE, "plot": PLOT}).cut_short


@pytest.mark.parametrize(
    ("effects", "budget", "expected"),
    [
        ({}, 285, "nothing-to-gain"),
        ({"idle": {}}, 285, "nothing-to-gain"),
        ({"plot": PLOT}, 285, "faster"),
        ({"plot": PLOT}, 5, "inconclusive"),
        ({"bad": raising(TrialFailedError("It crashed."))}, 285, "inconclusive"),
    ],
)
def test_nothing_to_gain_is_said_only_if_every_change_had_its_chance(effects, budget, expected):
    verdict, _ = summarise(search(effects, budget=budget), [], SimpleNamespace(verdict=None))
    assert verdict == expected
