"""`PID.usage`: what the launcher saw of a trainer from outside, as one JSON array a line."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

SUFFIX = ".usage"


class Row(Struct, array_like=True, frozen=True):
    """A line: its tag, and then its fields in order. Readers skip tags that they do not know."""


class Limits(Row, tag="limits", frozen=True):
    cores: float  # the fewer of the affinity and the cgroup's quota
    memory_bytes: int


class Reading(Row, tag="reading", frozen=True):
    """Seconds and bytes read are running totals. Times are on the phase clock."""

    since_ns: int  # when the peak was last looked at
    time_ns: int
    resident_bytes: int
    peak_bytes: int
    cpu_seconds: float
    workers_bytes: int | None  # that they share with nobody; None unless measured this time
    workers_cpu_seconds: float
    workers_queued_seconds: float | None  # ready to run, but without a core
    idle_seconds: float  # summed over the cores that the trainer may use
    storage_bytes: int | None  # read by the trainer and its workers, but not from the page cache
    system_seconds: float | None = None  # the kernel's part of `cpu_seconds`
    page_faults: int | None = None  # those that read nothing from storage


class Storage(Row, tag="storage", frozen=True):
    site: int  # the loader's
    file_system: str


class ImageTrial(Row, tag="image-trial", frozen=True):
    """The CPU time to open, decode and resize an image: as it is, and stored at `size`."""

    site: int
    size: int
    keep_aspect: bool
    images: int
    megapixels: float
    original_seconds: float
    prepared_seconds: float


class Kills(Row, tag="kills", frozen=True):
    """How many processes the kernel killed for want of memory during the run."""

    count: int


AnyRow = Limits | Reading | Storage | ImageTrial | Kills

_DECODER: msgspec.json.Decoder[AnyRow] = msgspec.json.Decoder(AnyRow)


def append_rows(path: Path, rows: list[AnyRow]) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(rows))


def read_rows(path: Path) -> list[AnyRow]:
    return list(decode_rows(path.read_bytes().splitlines())) if path.is_file() else []


def decode_rows(lines: Iterable[bytes]) -> Iterator[AnyRow]:
    for line in lines:
        with contextlib.suppress(ValueError, msgspec.MsgspecError):
            yield _DECODER.decode(line)
