"""The search of `tune`, and the rule by which `try` stops, on a simulated machine."""

from functools import partial
from types import SimpleNamespace

import pytest
from verdict.machine import Machine

from trainprof.profiler.changes.edits import NO_EDIT, Edit
from trainprof.profiler.fixes.fix import Change, Fix, Order
from trainprof.profiler.verdict.trials.judge import TrialPair
from trainprof.profiler.verdict.trials.runner import TrialFailedError
from trainprof.profiler.verdict.trials.speed import Timing, measure_speed
from trainprof.profiler.verdict.trying.attempt import collect_runs
from trainprof.profiler.verdict.tuning.choices import Candidate, describe_tries
from trainprof.profiler.verdict.tuning.search import Search
from trainprof.profiler.verdict.tuning.write_up import summarise

WINNERS = {"validation": {"validation": 0.2}, "plotting": {"plotting": 0.0}}


def switch(name):
    return Edit(flags=(((name,), None),))


def finding(name, phase=None, **fix):
    change = Change(title=name, edit=switch(name), evidence="seen")
    return Candidate(name, change, Fix(name, name, phase or name, **fix))


def experiment(name):
    return Candidate(name, Change(title=name, edit=switch(name)), Fix(name, name, "compute"))


def search(effects, candidates=None, keep_changed=False, find_other_edit=None, **options):
    machine = Machine(effects, **options)
    candidates = candidates or [finding(name) for name in effects]
    found = Search(machine, candidates, machine.make_variant, keep_changed, find_other_edit)
    found.run()
    found.machine, found.outcomes = machine, {each.id: each.outcome for each in candidates}
    found.words = summarise(found, [], SimpleNamespace(verdict=None))
    return found


def fail(_, why="It crashed."):
    raise TrialFailedError(why)


def test_findings_share_a_trial_and_the_total_takes_three_runs_a_side():
    found = search(WINNERS)
    assert found.outcomes == dict.fromkeys(WINNERS, "kept")
    assert found.final.speed.speedup.value == pytest.approx(9 / (5 + 0.56))
    assert sorted(found.machine.order) == [""] * 3 + ["validation plotting"] * 3


@pytest.mark.parametrize(
    ("effect", "outcome"),
    [(fail, "failed"), ({}, "no-gain"), ({"data": 0.3, "loss": 0.1}, "changed-losses")],
)
def test_a_bad_or_idle_member_of_a_bundle_is_found_and_left_out(effect, outcome):
    found = search(WINNERS | {"data": effect})
    assert found.outcomes == dict.fromkeys(WINNERS, "kept") | {"data": outcome}


def test_a_refusal_names_its_difference_and_can_be_overruled():
    effects = {"data": {"data": 0.1, "loss": 0.1}}
    assert "the losses differ" in search(effects).candidates[0].reason
    assert search(effects, keep_changed=True).outcomes == {"data": "kept"}


def test_an_edit_that_saves_memory_is_proved_too():
    def make(name):
        return Candidate(name, finding(name).change, Fix(name, name, None))

    found = search({"detach": {"loss": 0.1}}, [make("detach"), make("no-grad")])
    assert found.outcomes == {"detach": "changed-losses", "no-grad": "kept"}


def test_an_experiment_is_tried_on_top_of_the_winners_and_an_idle_one_runs_once():
    effects = WINNERS | {"fused": {"compute": 0.6}}
    found = search(effects, [finding("plotting"), experiment("idle"), experiment("fused")])
    assert found.outcomes == {"plotting": "kept", "idle": "no-gain", "fused": "kept"}
    assert found.machine.order.count("plotting idle") == 1


def test_workers_that_cost_compute_more_than_they_hide_are_not_kept():
    workers = finding("workers", "data", order=Order.HIDES_WORK)
    found = search({"workers": {"data": 0.1, "compute": 1.6}}, [workers])
    assert found.outcomes["workers"] in ("no-gain", "slower")


def test_noise_neither_hides_a_finding_nor_flatters_an_experiment():
    runs = [
        search(WINNERS, [*map(finding, WINNERS), experiment("idle")], noise=0.12, seed=seed)
        for seed in range(40)
    ]
    assert sum(each.outcomes["validation"] == "kept" for each in runs) >= 38
    assert sum(each.outcomes["idle"] == "kept" for each in runs) <= 1


def test_of_two_values_for_one_flag_the_faster_is_kept():
    tries = describe_tries([("--n=2",), ("--n=4",)], keep_text=False)
    found = search({"--n=2": {"compute": 0.7}, "--n=4": {"compute": 0.3}}, tries)
    assert found.outcomes == {"--n=2": "outdone", "--n=4": "kept"}


@pytest.mark.parametrize("budget", [5, 12, 25, 45, 80])
def test_the_budget_holds_and_an_untried_change_is_never_said_not_to_help(budget):
    found = search({"a": {"compute": 0.5}}, [experiment("a"), experiment("b")], budget=budget)
    assert found.machine.now <= budget
    for each in (each for each in found.candidates if not each.runs):
        assert (each.outcome, each.reason) == ("skipped", "It was not tried. The budget ran out.")
        assert found.kept or "Not tried: " in found.words[1]


def test_ctrl_c_keeps_the_results_so_far():
    def interrupt(_):
        raise KeyboardInterrupt

    found = search(WINNERS | {"x": interrupt}, [finding("plotting"), experiment("x")])
    assert (found.was_interrupted, found.outcomes) == (True, {"plotting": "kept", "x": "skipped"})


def test_the_headline_tells_failure_from_nothing_to_gain():
    assert "Every trial failed" in search({"data": fail}).words[1]
    assert "Every trial failed" in search({"data": partial(fail, why="It was not tried.")}).words[1]
    assert search({"data": {}}).words[0] == "nothing-to-gain"


def ask(factor, seed, asks=1):
    """Whether any of that many goes is accepted."""
    effects, earlier = (
        {"x": dict.fromkeys(("data", "compute", "validation", "plotting"), factor)},
        [],
    )
    for number in range(1, asks + 1):
        machine = Machine(effects, noise=0.12, seed=seed * 100 + number)
        sides = [machine.make_variant(Change(title="", edit=x)) for x in (NO_EDIT, switch("x"))]
        duel = TrialPair(machine, *sides, sides[1].change, earlier)
        collect_runs(machine, duel, number, keep_changed=False)
        if duel.speed.is_surely_faster(number):
            return True
        earlier = duel.timings
    return False


def test_try_finds_a_real_gain_and_luck_cannot_be_farmed():
    assert sum(ask(1 / 1.5, seed) for seed in range(40)) >= 38
    assert sum(ask(1, seed) for seed in range(300)) <= 1
    assert sum(ask(1, seed, asks=8) for seed in range(60)) <= 1


def test_work_that_moves_into_the_setup_is_still_paid_for():
    timings = [Timing(False, 9, 10, 2), Timing(True, 9, 4, 8)] * 3
    assert measure_speed(timings, has_one_length=True).speedup.value == pytest.approx(1)


def test_a_job_with_a_limit_in_time_is_compared_by_its_iterations():
    timings = [Timing(False, 100, 60, 2), Timing(True, 200, 60, 2)] * 3
    assert measure_speed(timings, has_one_length=False).speedup.value == pytest.approx(2)
