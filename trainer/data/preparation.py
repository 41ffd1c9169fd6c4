"""Resizing or copying a data set in advance, so that training does not pay for it every epoch."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from PIL import Image

from ..console import list_some, notify, show_progress
from ..errors import TrainerError
from ..files import count_cores, make_folder, map_in_threads, replace_atomically
from .catalog import check_exists
from .images import UnreadableImageError, is_image, load_resized, walk_folder
from .journal import Journal, Stamp, open_journal
from .sheets import format_sheet, read_sheet

_LOSSY_FORMATS = ("JPEG", "WEBP")
_SAVE_OPTIONS = {
    "JPEG": {"quality": 95, "subsampling": 0},  # Small images have no colour detail to spare.
    "WEBP": {"quality": 95},
    "PNG": {"compress_level": 1},
}
_COPY_THREADS = 16  # A copy waits on the network, not on the cores.


@dataclass(frozen=True)
class PrepareResult:
    """`data` is what to train on: the output folder, or the CSV in it. The rest count images."""

    data: Path
    written: int
    up_to_date: int
    source_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class _Settings:
    size: int | None
    keep_aspect: bool
    lossless: bool

    def find_format(self, name: str) -> str | None:
        """The format that this name's suffix stands for, if these settings may write it."""
        found = Image.registered_extensions().get(os.path.splitext(name)[1].lower())
        is_allowed = is_image(name) and not (self.lossless and found in _LOSSY_FORMATS)
        return found if is_allowed else None


@dataclass(frozen=True)
class _Job:
    source: Path
    name: str  # The path of the result within the output folder.
    is_image: bool


def prepare(
    data: str | Path,
    *,
    output: str | Path,
    size: int | None = None,
    keep_aspect: bool = False,
    lossless: bool = False,
    workers: int | None = None,
) -> PrepareResult:
    """Write a folder or CSV data set to `output`, with its images `size` pixels square.

    With `keep_aspect`, `size` is the shorter side. Without `size`, the files are copied. A second
    call does only what is missing or has changed.
    """
    data, output = Path(data), Path(output)
    _check_request(data, size, keep_aspect, workers)
    settings = _Settings(size, keep_aspect, lossless and size is not None)
    sheet = None if data.is_dir() else read_sheet(data)
    if sheet:
        jobs = _plan_images(sheet.images, _find_base(sheet.images, data), settings)
        folders = {(output / job.name).parent for job in jobs}
    else:
        jobs, folders = _plan_folder(data, output, settings)
    _protect_originals({data, *(job.source.parent for job in jobs)}, output)

    with open_journal(output, {"source": str(data.resolve()), **asdict(settings)}) as journal:
        _remove_stale(jobs, output, journal)
        for folder in folders:
            make_folder(folder)
        threads = workers or (count_cores() if size else _COPY_THREADS)
        stamps, errors = _run_jobs(jobs, output, settings, journal, threads)
        if sheet:
            names = {job.source: job.name for job in jobs if job.name in stamps}
            with replace_atomically(output / data.name) as partial:
                text = format_sheet(sheet, [names.get(image) for image in sheet.images])
                partial.write_bytes(text.encode(errors="surrogateescape"))
    if errors:
        raise TrainerError(
            f"{len(errors)} of {len(jobs)} files were left out; the rest are ready in {output}.\n  "
            + list_some(errors, "\n  ", limit=20)
        )
    images = [(job.name, stamps[job.name]) for job in jobs if job.is_image]
    up_to_date = sum(stamp is journal.stamps.get(name) for name, stamp in images)
    return PrepareResult(
        data=output / data.name if sheet else output,
        written=len(images) - up_to_date,
        up_to_date=up_to_date,
        source_bytes=sum(stamp[0] for _, stamp in images),
        output_bytes=sum(stamp[2] for _, stamp in images),
    )


def _check_request(data: Path, size: int | None, keep_aspect: bool, workers: int | None) -> None:
    check_exists(data)
    for flag, value in (("--size", size), ("--workers", workers)):
        if value is not None and value < 1:
            raise TrainerError(f"{flag} must be 1 or more, not {value}.")
    if keep_aspect and size is None:
        raise TrainerError("--keep-aspect needs --size, the length of the shorter side.")


def _protect_originals(sources: Iterable[Path], output: Path) -> None:
    real_output = output.resolve()
    for source in sources:
        if source.resolve().is_relative_to(real_output):
            raise TrainerError(f"{output} holds the originals in {source}. Choose another -o.")


def _plan_folder(data: Path, output: Path, settings: _Settings) -> tuple[list[_Job], set[Path]]:
    listing = dict(walk_folder(data))
    real_output = output.resolve()
    if any(real_output.is_relative_to(folder.resolve()) for folder in listing):  # Links included.
        raise TrainerError(f"{output} is inside {data}, which must not change. Choose another -o.")
    files = [folder / name for folder, names in listing.items() for name in names]
    jobs = _plan_images([file for file in files if is_image(file.name)], data, settings)
    if not jobs:
        raise TrainerError(f"There are no images in {data}. Give a folder of images, or a CSV.")
    in_use = {job.source.parent for job in jobs}
    in_use |= {above for folder in in_use for above in folder.parents}
    if empty := [folder for folder in listing if folder not in in_use]:
        notify(f"There are no images in {list_some(empty)}.")

    # Licences and label files belong to the data set too.
    others = [file for file in files if not is_image(file.name)]
    sheets = [file for file in others if file.suffix.lower() == ".csv"]
    if sheets and any(not job.name.endswith(job.source.name) for job in jobs):
        notify(f"{sheets[0]} is copied with the old file names. Give it as DATA to update them.")
    jobs += [_Job(file, file.relative_to(data).as_posix(), False) for file in others]
    return jobs, {output / folder.relative_to(data) for folder in listing}


def _find_base(images: list[Path], sheet: Path) -> Path:
    """The folder whose layout the output repeats: the CSV's own, if it holds all the images."""
    common = Path(os.path.commonpath([image.parent for image in images]))
    beside = sheet.parent.resolve()
    return beside if common.is_relative_to(beside) else common


def _plan_images(images: list[Path], base: Path, settings: _Settings) -> list[_Job]:
    by_folder = defaultdict(set)
    for image in images:
        by_folder[image.parent].add(image.name)
    jobs = []
    for folder, unsorted in by_folder.items():
        names = sorted(unsorted)
        prefix = PurePosixPath(folder.relative_to(base).as_posix())
        for name, new_name in zip(names, _rename(names, settings), strict=True):
            jobs.append(_Job(folder / name, str(prefix / new_name), True))
    return jobs


def _rename(names: list[str], settings: _Settings) -> list[str]:
    """Name one folder's files that become PNGs, so that none collide and all sort as before.

    `a.jpg` becomes `a.png`, or failing that `a.jpg.png`, or failing that keeps its name.
    """
    if settings.size is None:
        return names
    schemes: list[Callable[[str], str]] = [
        lambda name: os.path.splitext(name)[0] + ".png",
        lambda name: name + ".png",
    ]
    for scheme in schemes:
        renamed = [name if settings.find_format(name) else scheme(name) for name in names]
        if renamed == sorted(renamed) and len({name.casefold() for name in renamed}) == len(names):
            return renamed
    return names  # Decoders go by a file's content, so a PNG loads under its old name too.


def _remove_stale(jobs: list[_Job], output: Path, journal: Journal) -> None:
    """Remove what an earlier call wrote for originals that have since gone."""
    for name in journal.stamps.keys() - {job.name for job in jobs}:
        (output / name).unlink(missing_ok=True)
        journal.record(name, None)
        with suppress(OSError):
            os.removedirs((output / name).parent)  # The journal keeps `output` itself in place.


def _run_jobs(
    jobs: list[_Job], output: Path, settings: _Settings, journal: Journal, threads: int
) -> tuple[dict[str, Stamp], list[UnreadableImageError]]:
    def attempt(job: _Job) -> Stamp | UnreadableImageError:
        target = output / job.name
        try:
            return _update_file(job, target, settings, journal.stamps.get(job.name))
        except UnreadableImageError as error:
            target.unlink(missing_ok=True)
            return error

    stamps, errors = {}, []
    outcomes = show_progress(map_in_threads(attempt, jobs, threads), len(jobs), "Preparing")
    for job, outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, UnreadableImageError):
            errors.append(outcome)
            continue
        stamps[job.name] = outcome
        if outcome is not journal.stamps.get(job.name):
            journal.record(job.name, outcome)
    return stamps, errors


def _update_file(job: _Job, target: Path, settings: _Settings, known: Stamp | None) -> Stamp:
    """Write `target` and return its stamp, or return `known` itself if that still holds."""
    try:
        source = job.source.stat()
    except OSError as error:
        message = f"Cannot read {job.source}: {error.strerror}. Replace or remove it."
        raise UnreadableImageError(message) from error
    origin = [source.st_size, source.st_mtime_ns]
    if known and target.exists() and known == [*origin, target.stat().st_size]:
        return known
    with replace_atomically(target) as partial:
        if job.is_image and settings.size is not None:
            image = load_resized(
                job.source, settings.size, keep_aspect=settings.keep_aspect, exact=settings.lossless
            )
            image.info.clear()  # The colour profile and transparency described the original.
            image_format = settings.find_format(job.name) or "PNG"
            image.save(partial, image_format, **_SAVE_OPTIONS.get(image_format, {}))
        elif os.access(job.source, os.R_OK):
            shutil.copyfile(job.source, partial)
        else:
            raise UnreadableImageError(f"Cannot read {job.source}. Check its permissions.")
    return [*origin, target.stat().st_size]
