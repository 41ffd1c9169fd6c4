"""Data sets and loaders whose order and augmentation follow from the seed and the epoch alone."""

import signal
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from ..config import TrainConfig
from ..devices import World
from ..errors import TrainerError
from ..files import count_cores
from .catalog import Split
from .images import load_image
from .statistics import Scale

_MAX_SHIFT_SHARE = 30 / 224  # 30 pixels at the usual size, and in proportion at others
_MOST_DEFAULT_WORKERS = 4

Batch = tuple[torch.Tensor, torch.Tensor]


class ImageDataset(Dataset[tuple[torch.Tensor, int | torch.Tensor]]):
    """Like torchvision's ImageFolder, for classes or for standardised regression targets."""

    def __init__(self, split: Split, transform: Any, target_scale: Scale | None) -> None:
        self.root = str(split.root)
        self.samples = split.samples
        self.transform = transform
        self.loader = load_image
        self._target_scale = target_scale

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: int | tuple[int, int]) -> tuple[torch.Tensor, int | torch.Tensor]:
        """Load a sample by its index, or by its index and the seed of its augmentation."""
        if not isinstance(key, tuple):
            return self._load(key)
        index, seed = key
        # Without workers this is the generator that dropout draws from, so put it back.
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            return self._load(index)
        finally:
            torch.set_rng_state(state)

    def _load(self, index: int) -> tuple[torch.Tensor, int | torch.Tensor]:
        path, target = self.samples[index]
        image = self.transform(self.loader(path))
        if isinstance(target, int):
            return image, target
        assert self._target_scale is not None
        standard = np.subtract(target, self._target_scale.mean) / self._target_scale.std
        return image, torch.from_numpy(standard.astype(np.float32))


class EpochSampler(Sampler[tuple[int, int]]):
    """Gives one rank its share of a shuffled epoch, with a seed for each sample's augmentation.

    So a run can start anywhere within an epoch, and gives the same result with any number of
    workers. Images that would not fill a last iteration wait for another epoch's shuffle.
    """

    def __init__(self, images: int, images_per_iteration: int, seed: int, world: World) -> None:
        self._images = images
        self._images_per_iteration = images_per_iteration
        self._seed = seed
        self._world = world
        self.set_epoch(1)

    def set_epoch(self, epoch: int, images_done: int = 0) -> None:
        self._epoch = epoch
        self._start = images_done
        self._stop = self._images - (self._images - images_done) % self._images_per_iteration

    def __len__(self) -> int:
        return (self._stop - self._start) // self._world.size

    def __iter__(self) -> Iterator[tuple[int, int]]:
        random = np.random.default_rng([self._seed, self._epoch])
        order = random.permutation(self._images)
        seeds = random.integers(2**32, size=self._images)
        share = slice(self._start + self._world.rank, self._stop, self._world.size)
        return zip(order[share].tolist(), seeds[share].tolist(), strict=True)


def build_transform(size: int, image_scale: Scale, augment: bool) -> Any:
    steps = [transforms.Resize((size, size))]
    if augment:
        steps.append(transforms.RandomHorizontalFlip())
        steps.append(transforms.RandomAffine(0, translate=(_MAX_SHIFT_SHARE, _MAX_SHIFT_SHARE)))
    steps.append(transforms.ToTensor())
    steps.append(transforms.Normalize(image_scale.mean, image_scale.std, inplace=True))
    return transforms.Compose(steps)


def build_loader(
    dataset: ImageDataset, sampler: Iterable[Any], config: TrainConfig, world: World
) -> DataLoader[Any]:
    workers = config.workers
    if workers is None:
        # On a CPU the model already fills the cores, and workers would only compete with it.
        workers = 0 if world.device.type == "cpu" else min(_MOST_DEFAULT_WORKERS, count_cores() - 1)
    return DataLoader(
        dataset,
        config.batch_size,
        sampler=sampler,
        num_workers=workers,
        prefetch_factor=config.prefetch if workers else None,
        persistent_workers=workers > 0,
        pin_memory=config.pin_memory and world.device.type == "cuda",
        worker_init_fn=_ignore_interrupts,
        # Starting an epoch draws a number, which must not come from the model's generator.
        generator=torch.Generator(),
    )


def fetch_batches(loader: DataLoader[Any]) -> Iterator[Batch]:
    """Go through `loader` once. An error from a worker loses the traceback that torch adds."""
    try:
        yield from loader
    except TrainerError as error:
        _, marker, message = str(error).rpartition(f"{type(error).__name__}: ")
        if not marker:
            raise
        raise TrainerError(message.strip()) from error


def stop_workers(loader: DataLoader[Any]) -> None:
    # torch has no public way. Left to the garbage collector, as they are after an exception, the
    # workers linger, and each then blocks the program for five seconds.
    shut_down = getattr(getattr(loader, "_iterator", None), "_shutdown_workers", None)
    if shut_down:
        shut_down()


def _ignore_interrupts(worker: int) -> None:
    # Ctrl-C reaches workers too, but the iteration under way still needs its batches.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
