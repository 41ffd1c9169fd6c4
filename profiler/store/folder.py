"""Where things lie in a run folder, and making one."""

import os
import time
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import ProfilerError
from .records import FORMAT, Header

T = TypeVar("T")

HEADER = "run.json"
LAUNCHES = "launches"
REPORT = "report.html"
SPEEDSCOPE = "profile.speedscope.json"
TRACE = "profile.trace.json.gz"

# Within a launch's folder.
LAUNCH = "launch.json"
SOURCES = "sources.json"
SETUP_SAMPLES = "setup.samples.json"
WINDOW_SAMPLES_SUFFIX = ".samples.json"
OPERATORS_SUFFIX = ".operators.json"


def default_folder() -> Path:
    stem = Path("trainprof-runs", time.strftime("%Y%m%d-%H%M%S"))
    folder, attempt = stem, 1
    while folder.exists():
        attempt += 1
        folder = stem.with_name(f"{stem.name}-{attempt}")
    return folder


def create_run(folder: Path, append: bool = False) -> None:
    """Make a run folder. One that holds anything is refused, unless it is a run to append to."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            is_run = (folder / HEADER).is_file()
            if append and is_run:
                check_format(folder)
                return
            remedy = ", or add to this run with --append" if is_run else ""
            raise ProfilerError(f"{folder} is already in use. Give -o a new folder{remedy}.")
        (folder / LAUNCHES).mkdir(parents=True, exist_ok=True)
        write_json(folder / HEADER, Header(FORMAT))
    except OSError as error:
        raise ProfilerError(
            f"Cannot write to {folder}: {error.strerror}. Choose another output folder."
        ) from error


def next_repeat(folder: Path) -> int:
    numbers = (path.name.partition("-")[0] for path in (folder / LAUNCHES).iterdir())
    return max((int(number) for number in numbers if number.isdecimal()), default=0) + 1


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


def write_json(path: Path, record: object) -> None:
    write_whole(path, msgspec.json.encode(record))


def write_whole(path: Path, data: bytes) -> None:
    """Replace the file in one move, so that no reader meets half of it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
