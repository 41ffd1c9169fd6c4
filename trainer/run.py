"""A training run's data, model and position: new or from a checkpoint, and how it is saved."""

import itertools
import math
import time
from dataclasses import asdict, astuple, replace
from pathlib import Path

import torch

from . import checkpoints
from .config import DEFAULT_EPOCHS, TrainConfig
from .console import list_some, notify
from .data.catalog import Catalog, scan_data
from .data.loaders import EpochSampler, ImageDataset, build_loader, build_transform
from .data.statistics import IMAGENET, Scale, measure_images, measure_targets
from .devices import World
from .errors import TrainerError
from .files import explain_write_failure, make_folder, replace_atomically
from .hooks import Progress
from .learner import Learner
from .models import build_model

_DEFAULT_OUTPUTS = Path("trainprof-models")


class Run:
    def __init__(self, config: TrainConfig, world: World) -> None:
        self.world = world
        # The checkpoint that holds this run, and so the only one that it may overwrite.
        self.checkpoint = checkpoints.locate_checkpoint(config) if config.resume else None
        stored = checkpoints.load_checkpoint(self.checkpoint) if self.checkpoint else None
        data, targets = Path(config.data), config.targets
        if stored and stored.target_scale and not targets and data.is_file():
            targets = tuple(stored.outputs)  # An older checkpoint may not list its targets.
        self.catalog = scan_data(data, config.seed, targets, config.decimal)
        self.config = _fit_to_data(config, self.catalog, world)
        self.history: list[Progress] = []
        self.epoch = 1
        self.images_done = 0  # Within the epoch, on all ranks together.
        self.images = len(self.catalog.training.samples)
        self.images_per_iteration = self.config.batch_size * config.accumulate * world.size

        torch.manual_seed(config.seed)
        if stored:
            self._restore(stored)
        else:
            self._start()
        self._build_loaders()
        self.iterations = config.iterations or self._count_iterations()
        self.output = world.compute_once(self._make_output)

    def describe(self) -> str:
        catalog, config = self.catalog, self.config
        task = (
            list_some(catalog.outputs) if catalog.regression else f"{len(catalog.outputs)} classes"
        )
        ranks = f" in {self.world.size} processes" if self.world.size > 1 else ""
        origin = f"iteration {len(self.history)} of {self.checkpoint}" if self.history else None
        return (
            f"Training {config.model} from {origin or config.weights or 'random weights'} "
            f"on {self.world.device}{ranks}, to predict {task}: {self.images} training and "
            f"{len(catalog.validation.samples)} validation images, {self.iterations} iterations."
        )

    @property
    def epoch_is_over(self) -> bool:
        return self.images - self.images_done < self.images_per_iteration

    def find_learning_rate(self, iteration: int) -> float:
        if self.config.schedule == "constant":
            return self.config.learning_rate
        angle = math.pi * (iteration - 1) / self.iterations
        return self.config.learning_rate * (1 + math.cos(angle)) / 2

    def save(self) -> None:
        assert self.output is not None
        checkpoint = checkpoints.Checkpoint(
            options=checkpoints.describe_options(self.config),
            outputs=list(self.catalog.outputs),
            image_scale=asdict(self.image_scale),
            target_scale=asdict(self.target_scale) if self.target_scale else None,
            model=self.learner.model.state_dict(),
            optimizer=self.learner.optimizer.state_dict(),
            scaler=self.learner.scaler.state_dict(),
            random_states=self.world.gather(self.world.get_random_state()),
            training_images=self.images,
            epoch=self.epoch,
            images_done=self.images_done,
            history=[astuple(progress) for progress in self.history],
        )
        path = self.output / checkpoints.FILE_NAME
        is_own = self.checkpoint is not None and self.checkpoint.resolve() == path.resolve()
        self.world.compute_once(
            lambda: checkpoints.save_checkpoint(checkpoint, path, keep_previous=not is_own)
        )
        self.checkpoint = path

    def _start(self) -> None:
        config, samples = self.config, self.catalog.training.samples
        model, expected_scale = build_model(config, len(self.catalog.outputs))
        if config.normalize == "imagenet":
            self.image_scale = IMAGENET
        elif config.normalize == "auto" and expected_scale:
            self.image_scale = expected_scale
        else:
            paths = [path for path, _ in samples]
            self.image_scale = self.world.compute_once(lambda: measure_images(paths, config.size))
        targets = [target for _, target in samples]
        self.target_scale = measure_targets(targets) if self.catalog.regression else None
        self.learner = Learner(model, config, self.world, self.target_scale)
        torch.manual_seed(config.seed + self.world.rank)  # Each rank draws its own dropout.

    def _restore(self, stored: checkpoints.Checkpoint) -> None:
        checkpoints.check_resumable(stored, self.config, self.catalog)
        self.config = replace(self.config, weights=stored.options["weights"])
        self.image_scale = Scale(**stored.image_scale)
        self.target_scale = Scale(**stored.target_scale) if stored.target_scale else None
        model, _ = build_model(self.config, len(stored.outputs), load_weights=False)
        model.load_state_dict(stored.model)
        self.learner = Learner(model, self.config, self.world, self.target_scale)
        self.learner.restore(stored.optimizer, stored.scaler)
        self.history = [Progress(*fields) for fields in stored.history]
        self.epoch, self.images_done = stored.epoch, min(stored.images_done, self.images)
        if self.world.rank < len(stored.random_states):
            self.world.set_random_state(stored.random_states[self.world.rank])
        else:
            torch.manual_seed(self.config.seed + self.world.rank)

    def _build_loaders(self) -> None:
        config, world, catalog = self.config, self.world, self.catalog
        augmented = build_transform(config.size, self.image_scale, config.augment)
        training = ImageDataset(catalog.training, augmented, self.target_scale)
        self.sampler = EpochSampler(self.images, self.images_per_iteration, config.seed, world)
        self.training_loader = build_loader(training, self.sampler, config, world)

        plain = build_transform(config.size, self.image_scale, augment=False)
        validation = ImageDataset(catalog.validation, plain, self.target_scale)
        share = range(world.rank, len(validation), world.size)
        self.validation_loader = build_loader(validation, share, config, world)

    def _count_iterations(self) -> int:
        later_epochs = (self.config.epochs or DEFAULT_EPOCHS) - self.epoch
        if later_epochs < 0:
            return len(self.history)
        in_this_epoch = (self.images - self.images_done) // self.images_per_iteration
        per_epoch = self.images // self.images_per_iteration
        return len(self.history) + in_this_epoch + later_epochs * per_epoch

    def _make_output(self) -> Path | None:
        config = self.config
        if not (config.checkpoint or config.plot_every or config.final_plot):
            return None
        if config.output is not None:
            folder = Path(config.output)
        elif self.checkpoint:
            folder = self.checkpoint.parent
        else:
            folder = _create_unique_folder(f"{config.model}-{time.strftime('%Y%m%d-%H%M%S')}")
        make_folder(folder)
        # Learn now, not after hours of training, that nothing can be saved.
        with replace_atomically(probe := folder / ".trainprof-probe") as partial:
            partial.touch()
        probe.unlink(missing_ok=True)
        return folder


def _create_unique_folder(name: str) -> Path:
    """Runs that start in the same second must not share a folder."""
    make_folder(_DEFAULT_OUTPUTS)
    folder, numbers = _DEFAULT_OUTPUTS / name, itertools.count(2)
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = _DEFAULT_OUTPUTS / f"{name}-{next(numbers)}"
        except OSError as error:
            raise explain_write_failure(folder, error) from error


def _fit_to_data(config: TrainConfig, catalog: Catalog, world: World) -> TrainConfig:
    if not catalog.validation.samples and config.validate_every != 0:
        raise TrainerError(
            f"{config.data} has too few images to hold any out. Add more, or --validate-every 0."
        )
    images, batches = len(catalog.training.samples), config.accumulate * world.size
    if images < batches:
        raise TrainerError(
            f"{images} training images cannot fill the {batches} batches of one iteration. "
            "Lower --accumulate, or start fewer processes."
        )
    if images >= config.batch_size * batches:
        return config
    notify(f"There are only {images} training images, so the batch size is {images // batches}.")
    return replace(config, batch_size=images // batches)
