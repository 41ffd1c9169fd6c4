"""The mean and spread of each colour channel, computed once and cached.

The cache is `statistics` in trainprof's cache folder, and can be deleted at any time.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..console import notify, show_progress
from ..errors import TrainerError
from ..files import count_cores, find_cache_folder, make_folder, map_in_threads, replace_atomically
from .images import UnreadableImageError, load_resized

FORMAT = 1


@dataclass(frozen=True)
class Scale:
    """What to subtract from each channel or target, and what to divide it by."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


IMAGENET = Scale((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def measure_targets(targets: Sequence[int | tuple[float, ...]]) -> Scale:
    values = np.array(targets, dtype=np.float64)
    return _make_scale(values.mean(axis=0), values.std(axis=0))


def measure_images(paths: Sequence[str], size: int) -> Scale:
    """Measure the images as resized to `size`, on a scale of 0 to 1, unless that is cached."""
    entry = find_cache_folder() / "statistics" / f"{_fingerprint(paths, size)}.json"
    if cached := _read_entry(entry):
        return cached
    notify(f"Computing the normalisation statistics of {len(paths)} images.")
    scale = _compute(paths, size)
    try:
        make_folder(entry.parent)
        with replace_atomically(entry) as partial:
            partial.write_text(json.dumps({"format": FORMAT, **asdict(scale)}))
    except TrainerError:
        notify(f"Cannot cache them in {entry.parent}. Set XDG_CACHE_HOME to a writable folder.")
    return scale


def _compute(paths: Sequence[str], size: int) -> Scale:
    histograms = map_in_threads(
        lambda path: load_resized(path, size).histogram(), paths, count_cores()
    )
    counts = np.zeros(3 * 256, dtype=np.int64)
    for histogram in show_progress(histograms, len(paths), "Measuring"):
        counts += histogram
    shares = counts.reshape(3, 256) / (len(paths) * size * size)
    levels = np.arange(256) / 255
    mean = shares @ levels
    return _make_scale(mean, np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)))


def _make_scale(mean: NDArray[np.float64], std: NDArray[np.float64]) -> Scale:
    constant = std <= 1e-12 * np.abs(mean)  # Its spread is rounding error, or zero.
    return Scale(tuple(mean.tolist()), tuple(np.where(constant, 1.0, std).tolist()))


def _fingerprint(paths: Sequence[str], size: int) -> str:
    digest = hashlib.sha256(f"{FORMAT} {size}".encode())
    for path in paths:
        try:
            stat = os.stat(path)
        except OSError as error:
            raise UnreadableImageError.of(path, error.strerror) from error
        # `cp -p` and rsync can keep the size and the modification time, but not the change time.
        identity = (os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest.update(ascii(identity).encode())
    return digest.hexdigest()


def _read_entry(entry: Path) -> Scale | None:
    try:
        stored = json.loads(entry.read_text())
        scale = Scale(tuple(map(float, stored["mean"])), tuple(map(float, stored["std"])))
        is_whole = stored["format"] == FORMAT and len(scale.mean) == len(scale.std) == 3
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return scale if is_whole else None
