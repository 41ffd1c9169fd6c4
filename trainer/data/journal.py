"""The record that `prepare` keeps in its output folder, so that it can resume.

It is JSON lines. The first holds the format and the settings. Each later one holds a finished
file's name, its original's size and modification time, and its own size; or null once the file
has been removed.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from ..errors import TrainerError
from ..files import PARTIAL_SUFFIX, explain_write_failure, make_folder, replace_atomically

FORMAT = 1
_JOURNAL = ".trainprof-prepare.jsonl"
_UNFINISHED = ".trainprof-unfinished"

Stamp = list[int]


class Journal:
    def __init__(self, stamps: dict[str, Stamp], file: TextIO) -> None:
        self.stamps = stamps
        self._file = file

    def record(self, name: str, stamp: Stamp | None) -> None:
        self._file.write(json.dumps([name, stamp]) + "\n")


@contextmanager
def open_journal(output: Path, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """Claim `output`, which counts as unfinished until the block succeeds."""
    path = output / _JOURNAL
    try:
        stamps = _read_stamps(path, settings) if path.exists() else _check_unused(output)
        make_folder(output)
        with replace_atomically(path) as partial:
            lines = [{"format": FORMAT, **settings}, *stamps.items()]
            partial.write_text("".join(json.dumps(line) + "\n" for line in lines))
        if (output / _UNFINISHED).exists():
            for leftover in output.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
        (output / _UNFINISHED).touch()
        with path.open("a", buffering=1) as file:
            yield Journal(stamps, file)
        (output / _UNFINISHED).unlink(missing_ok=True)
    except OSError as error:
        raise explain_write_failure(output, error) from error


def refuse_unfinished(data: Path) -> None:
    """Half a data set would train without complaint, so stop here."""
    for folder in (data, data.absolute().parent):
        if (folder / _UNFINISHED).exists():
            raise TrainerError(
                f"{folder} is only partly prepared. Run the same `trainprof prepare` to finish it."
            )


def _check_unused(output: Path) -> dict[str, Stamp]:
    if output.is_dir() and any(not entry.name.startswith(".") for entry in output.iterdir()):
        raise TrainerError(f"{output} already holds other files. Choose a new or empty folder.")
    return {}


def _read_stamps(path: Path, settings: Mapping[str, Any]) -> dict[str, Stamp]:
    first, *lines = path.read_text(errors="replace").split("\n")
    try:
        header = dict(json.loads(first))
    except (ValueError, TypeError):
        header = {}
    remedy = "Choose another folder, or delete that one."
    if header.get("format") != FORMAT:
        raise TrainerError(f"{path} is damaged, or from another version of trainprof. {remedy}")
    for name, value in settings.items():
        if header.get(name) != value:
            raise TrainerError(
                f"{path.parent} was prepared with {name} {header.get(name)}, not {value}. {remedy}"
            )
    stamps = {}
    for line in lines:
        with suppress(ValueError, TypeError):  # An interruption can cut the last line short.
            name, stamp = json.loads(line)
            if not Path(name).is_absolute() and ".." not in Path(name).parts:
                stamps[name] = stamp
    return {name: stamp for name, stamp in stamps.items() if stamp}
