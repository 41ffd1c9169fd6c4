"""Forecasts from plain runs and from stored previews that did not rehearse, on a fake clock."""

import dataclasses

import pytest
from fake_trainer import FakeTrainer, start_launch

from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.outline.outline import Outline, Periodic
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports.forecast_text import describe_forecast, rough_duration

LOADER = {"batch_size": 1, "workers": 0, "prefetch_factor": None}
LOADER |= {"persistent_workers": False, "pin_memory": False}


def start(folder, outline, batches=None, **launch):
    launch = {"preview": True, "stopped": True, **launch}
    trainer = FakeTrainer(start_launch(folder, **launch))
    trainer.journal.note("fact", name="outline", value=dataclasses.asdict(outline))
    if batches:
        loader = {"samples": batches, "batches": batches, **LOADER}
        trainer.clock.site((protocol.FETCH, "train"), protocol.FETCH, loader=loader)
    return trainer


def train(trainer, iterations):
    """12 ms each, after a loader's opening."""
    trainer.open()
    for _ in range(iterations):
        trainer.fetch(2)
        trainer.learn()


def end_epoch_early(trainer):
    trainer.journal.note("fact", name="ended_epoch", value=trainer.counter.count)
    trainer.exhaust()


def validate_in_part(trainer, length):
    """Four batches of 5 ms, the last three of which give the pace."""
    trainer.open("val")
    for batch in range(4):
        if batch == 1:
            paced_from_ns = trainer.now_ns + 1
        trainer.fetch(2, "val")
        trainer.forward(3, "validate", grad=False, training=False)
    with trainer.inside(protocol.FETCH, "val"):
        trainer.now_ns += 1
        times = {"paced_from_ns": paced_from_ns, "time_ns": trainer.now_ns}
        trainer.journal.note("cut", batches=4, length=length, paced_batches=3, **times)
        trainer.clock.mark(protocol.EXHAUSTED)


def analyse(trainer):
    trainer.close()
    return analyse_folder(trainer.folder.parents[1])


def preview_an_epoch(folder, validation_batches):
    trainer = start(folder, Outline(epochs=90), batches=1000)
    train(trainer, 12)
    end_epoch_early(trainer)
    validate_in_part(trainer, validation_batches)
    trainer.call("checkpoint", 400)
    trainer.spend(600)  # The script copies its best checkpoint.
    train(trainer, 2)
    return analyse(trainer)


def test_an_epoch_that_was_cut_short_is_priced_in_full(tmp_path):
    analysis = preview_an_epoch(tmp_path, validation_batches=600)
    forecast, costs = analysis.report.forecast, analysis.costs

    expected = {"data": 2, "compute": 10, "validation": 3, "checkpoint": 0.4, "other": 0.6}
    seconds = {name: phase.seconds for name, phase in forecast.phases.items()}
    assert (seconds.pop("plotting"), seconds.pop("logging")) == (None, None)
    assert seconds == pytest.approx(expected)
    assert forecast.epoch_seconds.low < 16 < forecast.epoch_seconds.high
    assert forecast.total_seconds.value == pytest.approx(1 + 90 * 16)
    validation = costs.recurring["validation"]
    assert (validation.every, validation.only_at) == (1000, None)
    assert (validation.seconds, validation.times) == pytest.approx((3, 14 / 1000))
    assert sum(costs.seconds.values()) == pytest.approx(14 * 0.016)
    assert describe_forecast(analysis.report) == [
        "An epoch of 1,000 iterations takes about 16 s (15 s to 17 s): 62% compute, "
        "19% validation, 12% data, 4% other, 2% checkpoint.",
        "The whole job, 90 epochs and the setup: about 24 min (22 min to 26 min).",
    ]


def test_a_validation_of_unknown_length_is_named(tmp_path):
    forecast = preview_an_epoch(tmp_path, validation_batches=None).report.forecast

    assert forecast.phases["validation"].seconds == pytest.approx(0.02)
    assert "validation of unknown length" in forecast.not_reached[0]


def test_work_in_each_epochs_first_iteration_comes_once_an_epoch(tmp_path):
    trainer = start(tmp_path, Outline(epochs=90), batches=1000)
    for iterations in (12, 2):
        trainer.open()
        for index in range(iterations):
            trainer.fetch(2)
            trainer.learn()
            if index == 0:
                trainer.call("plotting", 500)
        if iterations == 12:
            end_epoch_early(trainer)

    assert analyse(trainer).report.forecast.phases["plotting"].seconds == pytest.approx(0.5)


def validate_before_training(folder, **launch):
    phases = {"validation": 11, "checkpoint": 13}
    guard = Periodic(500, due=501, file="train.py", lines=(11, 13), phases=phases)
    trainer = start(folder, Outline(most_iterations=5000, periodic=[guard]), **launch)
    for ms in (900, 100, 100, 100, 100):  # The first compiles the model.
        fields = {"grad": False, "training": False, "stack": [("train.py", 11, "<module>")]}
        trainer.call(protocol.FORWARD, ms, "validate", module=1, **fields)
    for _ in range(12):
        trainer.learn()
    return analyse(trainer).report


def test_a_validation_before_the_first_update_stands_for_the_later_ones(tmp_path):
    report = validate_before_training(tmp_path)
    forecast = report.forecast

    assert (forecast.has_epochs, forecast.epoch_iterations) == (False, 500)
    assert forecast.epoch_seconds.value == pytest.approx(5.5)
    assert (forecast.phases["checkpoint"].seconds, forecast.phases["data"].seconds) == (None, None)
    assert forecast.not_reached == ["the checkpoint at train.py:13, every 500 iterations"]
    assert "no-validation" not in [warning.id for warning in report.warnings]


def test_a_stopped_run_says_that_its_validation_was_in_the_setup(tmp_path):
    report = validate_before_training(tmp_path, preview=False)

    assert report.forecast is None
    [message] = [each.message for each in report.warnings if each.id == "no-validation"]
    assert "before the first update, so its 1.30 s count as setup" in message


@pytest.mark.parametrize(("epochs", "seconds"), [(0, None), (1, 0.25), (3, 0.25)])
def test_a_plain_run_has_a_forecast_once_it_has_seen_an_epoch(tmp_path, epochs, seconds):
    trainer = start(tmp_path, Outline(epochs=10), batches=20, preview=False)
    for _ in range(epochs):
        train(trainer, 20)
        trainer.exhaust()
        trainer.validate()
    train(trainer, 9)
    forecast = analyse(trainer).report.forecast

    assert (forecast and forecast.epoch_seconds.value) == pytest.approx(seconds)
    assert (forecast and forecast.total_iterations) == (seconds and 200)


def test_a_preview_that_failed_gives_no_forecast_and_owns_up(tmp_path):
    trainer = start(tmp_path, Outline(epochs=90), batches=1000, stopped=False, exit_code=1)
    train(trainer, 12)
    end_epoch_early(trainer)
    report = analyse(trainer).report

    assert report.forecast is None
    assert "preview-failed" in [warning.id for warning in report.warnings]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.123, "0.12 s"), (9.97, "10 s"), (2460, "41 min"), (3599, "1 h"), (219_600, "2 days 13 h")],
)
def test_durations_are_as_one_would_say_them(seconds, text):
    assert rough_duration(seconds) == text
