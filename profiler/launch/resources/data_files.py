"""Examines the data that the loaders read: where it lies, and what resizing it once would save.

The result is stored, since whoever opens the run later must not read the files that it names.
"""

import contextlib
import io
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...inside.probes.datasets import IMAGE_SUFFIXES, MOST_FILES
from ...store.facts import Dataset, Resize, read_datasets
from ...store.notes import NoteReader
from ...store.records import Fact
from ...store.resource_log import SUFFIX, AnyRow, ImageTrial, Storage, append_rows
from .system import find_file_system

if TYPE_CHECKING:
    from PIL.Image import Image

_TRIAL_SECONDS = 0.1  # for each loader
_LEAST_IMAGES = 3
_MOST_LOADERS = 4
_MOST_FOLDERS = 50
_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}  # as `trainprof prepare` writes


def examine_data(folder: Path) -> None:
    rows: dict[tuple[int, str], list[AnyRow]] = {}  # Ranks read the same data.
    for path in sorted(folder.glob("*.notes")):
        with contextlib.suppress(OSError):
            notes = NoteReader(path).read_new()
            datasets = read_datasets({n.name: n.value for n in notes if isinstance(n, Fact)})
            resizes = [each.resize for each in datasets.values() if each.resize]
            for site, dataset in list(datasets.items())[:_MOST_LOADERS]:
                key = site, dataset.root or dataset.package
                if key not in rows:
                    rows[key] = list(_examine(site, dataset, resizes))
                if rows[key]:
                    append_rows(path.with_suffix(SUFFIX), rows[key])


def _examine(site: int, dataset: Dataset, resizes: list[Resize]) -> Iterator[AnyRow]:
    place = dataset.files[0] if dataset.files else dataset.root
    if place and (file_system := find_file_system(Path(place))):
        yield Storage(site, file_system)
    if dataset.resize is None:
        return
    # One prepared copy has to serve every loader.
    size = max(each.size for each in resizes)
    keep_aspect = any(each.keep_aspect for each in resizes)
    files = dataset.files or list(itertools.islice(_list_images(dataset.root), MOST_FILES))
    if trial := _time_images(site, files, dataset.resize, size, keep_aspect):
        yield trial


def _time_images(
    site: int, files: list[str], resize: Resize, size: int, keep_aspect: bool
) -> ImageTrial | None:
    """Load a few images as the loader does, and again from a small copy held in memory."""
    rows: list[tuple[float, ...]] = []
    deadline = time.thread_time() + _TRIAL_SECONDS
    for file in [*files[:1], *files]:  # The first load imports the decoder, and is not counted.
        if len(rows) > _LEAST_IMAGES and time.thread_time() > deadline:
            break
        with contextlib.suppress(Exception):  # Pillow's decoders raise many types on a bad file.
            if os.path.isfile(file):
                original_seconds, image = _time_loading(file, resize)
                copy = io.BytesIO()
                is_larger = min(image.size) > size or not keep_aspect
                stored = _resize(image, [size] if keep_aspect else [size, size])
                (stored if is_larger else image).save(copy, **_JPEG)  # type: ignore[arg-type]
                prepared_seconds, _ = _time_loading(copy, resize)
                # The small copy would have to be opened and read too.
                started = time.thread_time()
                with open(file, "rb") as opened:
                    opened.read(copy.getbuffer().nbytes)
                prepared_seconds += time.thread_time() - started
                rows.append((image.width * image.height / 1e6, original_seconds, prepared_seconds))
    if len(rows) < 2:
        return None
    means = (sum(column) / len(column) for column in zip(*rows[1:], strict=True))
    return ImageTrial(site, size, keep_aspect, len(rows) - 1, *means)


def _time_loading(source: str | io.BytesIO, resize: Resize) -> tuple[float, "Image"]:
    from PIL import Image

    started = time.thread_time()
    with Image.open(source) as stored:
        image = seen = stored.convert("RGB")
    if resize.crop_area:
        side = resize.crop_area**0.5
        seen = image.crop((0, 0, round(image.width * side), round(image.height * side)))
    _resize(seen, resize.sides)
    return time.thread_time() - started, image


def _resize(image: "Image", sides: list[int]) -> "Image":
    from PIL import Image

    scale = sides[0] / min(image.size)
    shape = sides[::-1] if len(sides) == 2 else [round(side * scale) for side in image.size]
    return image.resize((shape[0], shape[1]), Image.Resampling.BILINEAR)


def _list_images(root: str | None) -> Iterator[str]:
    for folder, _, names in itertools.islice(os.walk(root), _MOST_FOLDERS) if root else ():
        images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        yield from (os.path.join(folder, name) for name in images)
