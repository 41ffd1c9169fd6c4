import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torchvision

from trainprof.trainer import TrainerError, train

CHECKPOINT = Path("out/checkpoint.pt")


class At:
    def __init__(self, iteration, action=lambda: True):
        self.on_iteration_end = lambda progress: progress.iteration == iteration and action()


def strip_times(result):
    return [replace(progress, elapsed_seconds=0) for progress in result.history]


@pytest.mark.parametrize(
    ("stop", "options"),
    [
        (3, {"model": "mobilenet_v3_small"}),  # It has both dropout and batch norm.
        (5, {"optimizer": "adamw", "schedule": "cosine"}),
        (1, {"accumulate": 2, "workers": 1}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(configure, stop, options):
    config = configure(iterations=None, epochs=2, output="out", **options)
    unbroken = train(replace(config, output="whole"))
    train(config, [At(stop)])
    torch.manual_seed(99)
    resumed = train(replace(config, resume=True))
    assert strip_times(resumed) == strip_times(unbroken)
    assert resumed.history[stop].elapsed_seconds > resumed.history[stop - 1].elapsed_seconds
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )
    assert list(Path("out").iterdir()) == [CHECKPOINT]


def test_ctrl_c_saves_the_iteration(configure):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(configure(output="out"), [At(2, lambda: signal.raise_signal(signal.SIGINT))])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(torch.load(CHECKPOINT)["history"]) == 2


def test_a_finished_run_is_left_as_it_is(configure, capsys):
    first = train(configure(output="out"))
    saved = CHECKPOINT.stat()
    assert train(configure(resume=CHECKPOINT)).history == first.history
    assert "has reached iteration 3 already" in capsys.readouterr().err
    assert CHECKPOINT.stat().st_mtime_ns == saved.st_mtime_ns


def test_a_new_run_keeps_an_earlier_checkpoint(configure):
    train(configure(output="out"))
    earlier = CHECKPOINT.read_bytes()
    train(configure(output="out", seed=1, checkpoint_every=1))
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "checkpoint.1.pt",
        "checkpoint.pt",
    ]
    assert Path("out/checkpoint.1.pt").read_bytes() == earlier


def test_neither_a_full_disk_nor_divergence_harms_the_checkpoint(configure, monkeypatch):
    def fill_disk(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    train(configure(output="out"))
    saved = CHECKPOINT.read_bytes()
    with pytest.raises(TrainerError, match=r"The loss became .* Lower --learning-rate"):
        train(configure(resume="out", iterations=20, learning_rate=1e30))
    monkeypatch.setattr(torch, "save", fill_disk)
    with pytest.raises(TrainerError, match="No space left"):
        train(configure(resume="out", iterations=4))
    assert list(Path("out").iterdir()) == [CHECKPOINT]
    assert CHECKPOINT.read_bytes() == saved


def test_a_checkpoint_that_does_not_fit_is_refused(configure, photos):
    def refuse(message, **options):
        with pytest.raises(TrainerError, match=message):
            train(configure(output="out", resume=True, **options))

    refuse("There is no checkpoint")
    train(configure(output="out"))
    refuse("made with --size 32, not 48", size=48)
    fewer = shutil.copytree(photos, Path("fewer"), ignore=shutil.ignore_patterns("poppy"))
    refuse("predicts .*poppy, but the data has", data=fewer)
    torch.save(torch.load(CHECKPOINT) | {"format": 2}, CHECKPOINT)
    refuse("has format 2")
    torch.save({"weight": torch.ones(1)}, CHECKPOINT)
    refuse("no trainprof checkpoint")
    torch.save({"object": At}, CHECKPOINT)
    refuse("holds more than tensors")


def test_torchvision_alone_can_load_the_model(configure):
    result = train(configure(model="shufflenet_v2_x0_5"))
    stored = torch.load(result.checkpoint, weights_only=True)
    model = torchvision.models.get_model(
        stored["options"]["model"], num_classes=len(stored["outputs"])
    )
    model.load_state_dict(stored["model"])
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(model.eval()(images), result.model(images))
