"""Where things lie in a run folder, and making one."""

import os
import platform
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import ProfilerError
from ..inside.protocol import WINDOW
from .records import FORMAT, AnyNote, ClusterJob, Header, Launch

T = TypeVar("T")

_RUNS = "trainprof-runs"
_RESERVED_BYTES = 2048  # in launch.json, so that the ending can be recorded on a full disk

HEADER = "run.json"
LAUNCHES = "launches"
REPORT = "report.html"
SPEEDSCOPE = "profile.speedscope.json"
TRACE = "profile.trace.json.gz"

# Within a launch's folder.
LAUNCH = "launch.json"
SOURCES = "sources.json"
HASHES = "hashes.json"  # of the user's files, so that a patch is made only of those that ran
SETUP_SAMPLES = "setup.samples.json"
WINDOW_SAMPLES_SUFFIX = ".samples.json"
OPERATORS_SUFFIX = ".operators.json"


def samples_suffix(period: str) -> str:
    """The suffix of the file that holds py-spy's samples of one process in that period."""
    return WINDOW_SAMPLES_SUFFIX if period == WINDOW else f".{period}{WINDOW_SAMPLES_SUFFIX}"


def default_folder(name: str | None = None) -> Path:
    if name is not None:
        return Path(_RUNS, name)
    stem = Path(_RUNS, time.strftime("%Y%m%d-%H%M%S"))
    folder, attempt = stem, 1
    while folder.exists():
        attempt += 1
        folder = stem.with_name(f"{stem.name}-{attempt}")
    return folder


def is_in_use(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


def create_run(folder: Path, append: bool = False, job: ClusterJob | None = None) -> None:
    """Make a run folder. One in use is refused, except to `append` and to the job that uses it."""
    with writing_in(folder):
        if is_in_use(folder):
            is_run = (folder / HEADER).is_file()
            if is_run:
                check_format(folder)
            if not (append and is_run) and not (job and _is_open_to(job, folder)):
                remedy = ", or add to this run with --append" if is_run else ""
                raise ProfilerError(f"{folder} is already in use. Give -o a new folder{remedy}.")
        (folder / LAUNCHES).mkdir(parents=True, exist_ok=True)
        write_json(folder / HEADER, Header(FORMAT))


@contextmanager
def filling_run(folder: Path) -> Iterator[None]:
    """Make a run folder, and remove it if filling it fails, so that its name stays free."""
    was_there = folder.exists()
    create_run(folder)
    try:
        with writing_in(folder):
            yield
    except BaseException:
        shutil.rmtree(folder / LAUNCHES, ignore_errors=True)
        (folder / HEADER).unlink()
        if not was_there:
            folder.rmdir()
        raise


def create_launch(run: Path, launch: Launch) -> Path:
    """Number the launch, and make its folder.

    A job's nodes start at once and cannot agree on a number, so each counts only other jobs' runs.
    """
    with writing_in(run):
        earlier = [
            each for each in list_launches(run).values() if not _is_sibling(each, launch.job)
        ]
        launch.repeat = 1 + max((each.repeat for each in earlier), default=0)
        host = launch.machine.host or "unknown"
        folder = run.resolve() / LAUNCHES / f"{launch.repeat}-{host}-{os.getpid()}"
        folder.mkdir()
        write_atomically(folder / LAUNCH, msgspec.json.encode(launch) + b" " * _RESERVED_BYTES)
    return folder


def overwrite_launch(folder: Path, launch: Launch) -> None:
    """Write the launch over the room that `create_launch` kept, which works on a full disk."""
    with (folder / LAUNCH).open("r+b") as file:
        file.write(msgspec.json.encode(launch).ljust(os.fstat(file.fileno()).st_size))


def list_launches(run: Path) -> dict[Path, Launch]:
    paths = sorted((run / LAUNCHES).glob(f"*/{LAUNCH}"))
    return {path.parent: read_json(path, Launch) for path in paths}


def _is_sibling(launch: Launch, job: ClusterJob | None) -> bool:
    if job is None or launch.job is None or (launch.job == job and launch.ended_ns is not None):
        return False
    return (launch.job.name, launch.job.attempt) == (job.name, job.attempt)


def _is_open_to(job: ClusterJob, folder: Path) -> bool:
    if not (folder / LAUNCHES).is_dir():
        return False
    return all(
        launch.job is not None
        and launch.job.name == job.name
        and (launch.job != job or launch.ended_ns is None)
        for launch in list_launches(folder).values()
    )


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProfilerError(
            f"Cannot write to {folder}: {error.strerror}. Choose another output folder."
        ) from error


def check_format(folder: Path) -> None:
    if not (folder / HEADER).is_file():
        problem = (
            f"is not a run folder: it has no {HEADER}" if folder.exists() else "does not exist"
        )
        raise ProfilerError(f"{folder} {problem}. Give the folder that `trainprof run` wrote.")
    header = read_json(folder / HEADER, Header)
    if header.format > FORMAT:
        raise ProfilerError(
            f"{folder} has format {header.format}, and this trainprof reads up to {FORMAT}. "
            "Upgrade trainprof to open it."
        )


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise ProfilerError(f"Cannot read {path} ({error}). Copy the run folder again.") from error


def read_optional(path: Path, kind: type[T]) -> T | None:
    return read_json(path, kind) if path.is_file() else None


def read_sources(launch: Path) -> dict[str, list[str]]:
    return read_optional(launch / SOURCES, dict[str, list[str]]) or {}


def read_hashes(launch: Path) -> dict[str, str]:
    return read_optional(launch / HASHES, dict[str, str]) or {}


def encode_json(record: object) -> bytes:
    """A NumPy number passes for a float with the type checker, so any figure may be one."""
    return msgspec.json.encode(record, enc_hook=lambda number: number.item())


def write_json(path: Path, record: object) -> None:
    write_atomically(path, encode_json(record))


def write_notes(path: Path, notes: Iterable[AnyNote]) -> None:
    write_atomically(path, b"".join(msgspec.json.encode(note) + b"\n" for note in notes))


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file atomically, so that no reader sees half of it."""
    partial = path.with_name(f".{path.name}.{platform.node()}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
