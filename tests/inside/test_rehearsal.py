"""A rehearsal of each shape of loop comes to what the whole job does, on a fake clock."""

import json
import sys

import pytest
from helpers import SCRIPTS, execute

from trainprof.profiler import load_report
from trainprof.reports.forecast_text import describe_forecast

pytestmark = pytest.mark.xdist_group("rehearsal")

# loop: the iterations in an epoch, if it has epochs
WHOLE = {
    "epochs": 100,
    "with_workers": 60,
    "accumulation": 100,
    "steps": None,
    "late_changes": None,
    "looked_up": 30,
    "stages": 100,
    "resumed": 200,
    "folds": None,
    "caching": 200,
    "restarted": 300,
    "cycled": 300,
    "endless_sampler": 150,
    "limited": 200,
    "stream": 300,
    "two_loaders": 200,
    "with_object": 80,
    "compiled": None,
    "in_generator": None,
    "critics": 200,
    "by_length": 70,
    "stops_early": 100,
    "lightning_epochs": 50,
    "lightning_steps": 100,
    "with_transformers": 100,
}
TIMED = ("timed", "lightning_time")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsals")
    names = [*WHOLE, *TIMED, "carried_over", "out_of_time", "trial"]
    result = execute(sys.executable, SCRIPTS / "rehearse.py", *names, cwd=folder)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "after a fault" not in result.stderr
    return lambda x: (load_report(folder / x), json.loads((folder / f"{x}.json").read_text()))


@pytest.mark.parametrize("name", WHOLE)
def test_a_few_iterations_give_the_whole_jobs_length_and_time(outcome, name):
    report, real = outcome(name)
    forecast = report.forecast

    assert (report.rehearsal.reached_end, forecast.is_lower_bound) == (True, False)
    assert forecast.total_iterations == real["iterations"]
    assert forecast.total_seconds.value == pytest.approx(real["seconds"], rel=0.02)
    assert (forecast.epoch_iterations if forecast.has_epochs else None) == WHOLE[name]
    assert report.iterations < max(100, real["iterations"] / 4)
    times = {phase: each.times for phase, each in report.occasions.items() if phase != "logging"}
    assert times == {phase: real[phase] for phase in ("validation", "checkpoint") if phase in real}
    assert sum(each.seconds.value for each in forecast.stages) == pytest.approx(
        forecast.total_seconds.value
    )
    assert sum(each.iterations for each in forecast.stages) == real["iterations"]


@pytest.mark.parametrize("name", TIMED)
def test_a_limit_in_time_is_the_jobs_length(outcome, name):
    report, real = outcome(name)

    assert report.forecast.total_seconds.value == pytest.approx(real["seconds"], rel=0.02)
    assert report.occasions["checkpoint"].times == real["checkpoint"]
    assert (report.rehearsal.not_seen, report.iterations < real["iterations"] / 4) == ([], True)


@pytest.mark.parametrize(
    ("name", "periods"),
    [
        ("epochs", {"validation": 100, "checkpoint": 300}),
        ("steps", {"validation": 500, "checkpoint": 1000}),
        ("lightning_epochs", {"validation": 250, "checkpoint": 250}),
        ("trial", {"validation": 50}),
    ],
)
def test_periodic_work_has_its_real_period(outcome, name, periods):
    occasions = outcome(name)[0].occasions

    assert {phase: occasions[phase].every for phase in periods} == periods


def test_stages_are_told_apart_by_pace_and_the_last_test_is_one_too(outcome):
    stages = outcome("stages")[0].forecast.stages

    assert (stages[1].iterations, stages[1].seconds.value) == pytest.approx((300, 15), rel=0.05)
    assert (stages[-1].kind, stages[-1].phases["validation"]) == (
        "ending",
        pytest.approx(100, 0.02),
    )


def test_epochs_are_skipped_though_each_begins_at_another_batch(outcome):
    report, real = outcome("carried_over")

    assert report.forecast.total_seconds.value == pytest.approx(real["seconds"], rel=0.1)
    assert (report.rehearsal.reached_end, report.iterations < 60) == (True, True)


def test_an_early_stop_is_not_taken_for_the_end_and_is_named(outcome):
    [sentence] = outcome("stops_early")[0].rehearsal.not_seen

    assert "the last 13 rounds of a loop that stopped early" in sentence


def test_out_of_budget_the_total_is_a_lower_bound(outcome):
    report, real = outcome("out_of_time")

    assert (report.rehearsal.reached_end, report.forecast.is_lower_bound) == (False, True)
    assert report.forecast.total_seconds.value <= real["seconds"]
    assert "the setup: at least" in describe_forecast(report)[1]
    assert "--budget" in report.rehearsal.not_seen[0]


def test_a_trial_ends_once_it_has_seen_each_kind_of_work(outcome):
    report, real = outcome("trial")

    assert (report.forecast.total_iterations, report.iterations < 30) == (real["iterations"], True)
