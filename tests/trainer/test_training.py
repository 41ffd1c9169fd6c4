import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from trainprof.trainer import Hook, TrainerError, train
from trainprof.trainer.data.catalog import Split, scan_data
from trainprof.trainer.data.loaders import EpochSampler, ImageDataset, build_transform
from trainprof.trainer.data.statistics import Scale
from trainprof.trainer.data.synthetic import generate_photos
from trainprof.trainer.devices import World


class Recorder(Hook):
    def __init__(self, stop_at=None):
        self.events = []
        self.stop_at = stop_at

    def on_train_start(self):
        self.events.append("start")

    def on_train_end(self):
        self.events.append("end")

    def on_phase_start(self, phase):
        self.events.append(f"({phase}")

    def on_phase_end(self, phase):
        assert self.events[-1] == f"({phase}"
        self.events[-1] = phase

    def on_iteration_end(self, progress):
        self.events.append(progress.iteration)
        return progress.iteration == self.stop_at


def list_losses(result):
    return [progress.training_loss for progress in result.history]


def test_hooks_see_every_phase_in_order(configure):
    every = dict.fromkeys(["validate_every", "plot_every", "checkpoint_every", "verbose_every"], 3)
    recorder = Recorder()
    result = train(configure(iterations=4, verbose=True, **every), [object(), recorder])
    step, extras = ["data", "compute"], ["validation", "plotting", "logging", "checkpoint"]
    assert recorder.events == [
        *["start", *step, "logging", 1, *step, 2],
        *[*step, *extras, 3, *step, *extras, 4, "end"],
    ]
    assert Image.open(result.plot).size == (800, 500)
    assert not result.stopped_early


def test_a_hook_can_stop_training_which_is_then_saved_and_plotted(configure):
    first, second = Recorder(stop_at=2), Recorder()
    result = train(configure(iterations=9, final_plot=True), [first, second])
    assert first.events == second.events
    assert first.events[-6:] == ["data", "compute", 2, "plotting", "checkpoint", "end"]
    assert result.stopped_early
    assert len(torch.load(result.checkpoint)["history"]) == 2


def test_hooks_start_before_setup_and_end_after_an_error(configure):
    recorder = Recorder()
    with pytest.raises(TrainerError, match="There is no nowhere"):
        train(configure("nowhere"), [recorder])
    assert recorder.events == ["start", "end"]


def test_epochs_validation_and_the_schedule(configure):
    history = train(configure(iterations=None, epochs=2, batch_size=8, schedule="cosine")).history
    assert [(p.iteration, p.epoch) for p in history] == [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert [p.iteration for p in history if p.validation_loss is not None] == [2, 4]
    rates = [p.learning_rate * 1000 for p in history]
    assert rates == pytest.approx([1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert 0 < history[0].elapsed_seconds < history[-1].elapsed_seconds


def test_the_table_shows_the_first_the_last_and_every_nth_iteration(configure, capsys):
    result = train(configure(iterations=5, verbose=True, verbose_every=3))
    heading, *rows = capsys.readouterr().out.splitlines()
    assert heading.split("  ")[:2] == ["Iteration", "Epoch"]
    assert [row.split()[0] for row in rows] == ["1", "3", "5"]
    last = result.history[-1]
    assert rows[-1].split()[3:6] == [
        "0.001",
        f"{last.training_loss:.4f}",
        f"{last.validation_loss:.4f}",
    ]


def test_validation_figures_are_those_of_the_whole_set(configure, photos):
    result = train(configure(model="resnet18", freeze=True, batch_size=3))
    stored = torch.load(result.checkpoint)
    transform = build_transform(32, Scale(**stored["image_scale"]), augment=False)
    dataset = ImageDataset(scan_data(photos).validation, transform, None)
    images, labels = torch.utils.data.default_collate(list(dataset))
    outputs, last = result.model(images), result.history[-1]
    loss = torch.nn.functional.cross_entropy(outputs, labels).item()
    assert last.validation_loss == pytest.approx(loss, rel=1e-4)
    assert last.validation_accuracy == (outputs.argmax(1) == labels).sum().item() / 5


def test_workers_and_validation_change_nothing_in_training(configure):
    plain = train(configure(iterations=7, validate_every=0))
    busy = train(configure(iterations=7, validate_every=2, workers=1, prefetch=3))
    assert list_losses(busy) == list_losses(plain)
    assert multiprocessing.active_children() == []
    assert list_losses(train(configure(iterations=7, seed=1))) != list_losses(plain)


def test_accumulated_batches_equal_one_large_batch(configure, resnet_weights):
    options = {"model": "resnet18", "weights": resnet_weights, "freeze": True, "checkpoint": False}
    large = train(configure(batch_size=8, **options))
    small = train(configure(batch_size=4, accumulate=2, **options))
    assert list_losses(small) == pytest.approx(list_losses(large), rel=1e-4)
    torch.testing.assert_close(small.model.fc.weight, large.model.fc.weight)


@pytest.mark.parametrize("options", [{"amp": True}, {"amp_dtype": "float16"}])
def test_mixed_precision_is_close_to_full_precision(configure, options):
    quick = {"freeze": True, "iterations": 2, "validate_every": 0}
    full, mixed = (list_losses(train(configure(**quick, **extra))) for extra in ({}, options))
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.02)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_is_chosen_and_a_run_on_it_resumes(configure):
    options = {"device": "auto", "amp_dtype": "float16", "output": "out"}
    train(configure(**options))
    result = train(configure(iterations=6, resume=True, **options))
    assert next(result.model.parameters()).is_cuda
    assert np.isfinite(list_losses(result)).sum() == 6


def test_ranks_share_an_epoch_without_overlap():
    samplers = [EpochSampler(23, 4, 0, World(torch.device("cpu"), rank, 2)) for rank in (0, 1)]
    first, second = ([index for index, _ in sampler] for sampler in samplers)
    assert len(first) == len(second) == len(samplers[0]) == 10
    assert len({*first, *second}) == 20
    samplers[0].set_epoch(2)
    assert [index for index, _ in samplers[0]] != first


def test_augmentation_flips_and_shifts_by_up_to_30_px():
    image = Image.new("L", (224, 224))
    image.putpixel((50, 100), 255)
    image.save("dot.png")
    transform = build_transform(224, Scale((0,) * 3, (1,) * 3), augment=True)
    dataset = ImageDataset(Split(Path(), [("dot.png", 0)]), transform, None)
    rows, columns = np.array([dataset[0, seed][0][0].nonzero()[0] for seed in range(200)]).T
    flipped = columns > 112
    assert 70 < flipped.sum() < 130
    assert 28 <= np.abs(rows - 100).max() <= 30
    assert 28 <= np.abs(np.where(flipped, 223 - columns, columns) - 50).max() <= 30


def test_a_classifier_learns_the_generated_photos(configure):
    data = generate_photos("photos", images_per_class=20, width=96, height=64)
    options = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 16, "learning_rate": 0.005}
    options |= {"iterations": 60, "validate_every": 60, "checkpoint": False}
    result = train(configure(data, model="resnet18", freeze=True, **options))
    assert result.history[-1].validation_accuracy >= 0.7


def test_a_regression_learns_in_the_targets_own_units(configure):
    levels = np.random.default_rng(0).integers(0, 256, 60)
    for number, level in enumerate(levels):
        Image.new("L", (8, 8), int(level)).save(f"{number}.png")
    rows = [f"{number}.png,{5000 + level * 10}\n" for number, level in enumerate(levels)]
    Path("data.csv").write_text("image,lux\n" + "".join(rows))
    options = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 8, "validate_every": 99}
    result = train(configure("data.csv", iterations=80, learning_rate=0.0003, **options))
    last, (spread,) = result.history[-1], torch.load(result.checkpoint)["target_scale"]["std"]
    assert result.outputs == ("lux",)
    assert spread == pytest.approx(levels.std() * 10, rel=0.2)
    assert last.validation_rmse < spread / 2
    assert last.validation_rmse == pytest.approx(last.validation_loss**0.5 * spread, rel=1e-3)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_corrupt_image_is_named_and_costs_no_training(configure, photos, workers):
    data = shutil.copytree(photos, Path("data"))
    broken = scan_data(data).validation.samples[0][0]
    Path(broken).write_text("no image")
    with pytest.raises(TrainerError) as caught:
        train(configure(data, workers=workers, output="out"))
    assert str(caught.value).startswith(f"Cannot read the image {broken}: ")
    assert "\n" not in str(caught.value)
    assert multiprocessing.active_children() == []
    assert len(torch.load("out/checkpoint.pt")["history"]) == 3


def test_a_batch_larger_than_the_data_shrinks(configure, capsys):
    assert [p.epoch for p in train(configure(batch_size=64)).history] == [1, 2, 3]
    assert "the batch size is 20" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 8}, "cannot train on batches of 4 at 8 px"),
        ({"accumulate": 21}, "Lower --accumulate"),
        ({"device": "cuda:99"}, "Cannot use cuda:99"),
        ({"device": "gpu"}, "no device 'gpu'"),
        ({"output": f"{__file__}/out"}, "Cannot write"),
        ({"targets": "mass"}, "is a folder"),
    ],
)
def test_an_impossible_run_is_explained(configure, options, message):
    with pytest.raises(TrainerError, match=message):
        train(configure(**options))
