"""Chrome trace JSON, decoded a block at a time.

The text is cut between two events and closed with brackets, which makes each piece a small trace
of its own. A cut in the wrong place cannot decode, so no tokeniser is needed to find the right one.
"""

import codecs
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from ..errors import ProfilerError
from ..inside.trace_repair import repair
from .files import cut_off, read_blocks

Time = TypeVar("Time", float, Decimal)

_MAX_PIECE_BYTES = 64 << 20
# The end of a piece is searched for a cut. The longer tail is for events that are very large.
_TAIL_BYTES = (4096, 2 << 20)
_MOST_CUTS_TRIED = 8
_OPENING = b'{"traceEvents":['
_CLOSING = b"]}"
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(\{)\s*"(?:ph|name|cat|args|ts|dur|pid|tid)"')
# Above this many microseconds a float no longer holds nanoseconds.
_MAX_EXACT_US = 2.0**43
_ABSENT = msgspec.Raw(b"null")


class Arguments(msgspec.Struct, gc=False):
    correlation: Any = None
    sequence: Any = msgspec.field(default=None, name="Sequence number")
    address: Any = msgspec.field(default=None, name="Addr")
    change_bytes: Any = msgspec.field(default=None, name="Bytes")
    total_bytes: Any = msgspec.field(default=None, name="Total Allocated")
    device_type: Any = msgspec.field(default=None, name="Device Type")
    # These stay text: few are distinct, and building their lists would be most of the reading.
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    values: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")

    def join_inputs(self) -> bytes | None:
        """The operator's inputs as one JSON array, or None if they were not recorded."""
        if self.dims is _ABSENT:
            return None
        return b"[%b,%b,%b,%b]" % (self.dims, self.types, self.strides, self.values)


class Event(msgspec.Struct, Generic[Time], gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Time | None = None
    dur: float | None = None
    args: Arguments | None = None


class Device(msgspec.Struct):
    id: int | None = None
    name: str | None = None


class Distribution(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class Piece(msgspec.Struct, Generic[Time], rename="camel"):
    """Some of a trace's events, and whichever other keys stood beside them."""

    trace_events: list[Event[Time]] | None = None
    device_properties: list[Device] | None = None
    distributed_info: Distribution | None = None
    base_time_nanoseconds: int | None = None


_FAST = msgspec.json.Decoder(Piece[float], strict=False)
_EXACT = msgspec.json.Decoder(Piece[Decimal], strict=False)


class _MisplacedCutError(Exception):
    """The text is valid as far as it goes, but ends inside a value."""


def decode_pieces(path: Path) -> Iterator[Piece[Any]]:
    pending, ending = b"", b""
    for block in read_blocks(path):
        if not pending:
            pending = block.removeprefix(codecs.BOM_UTF8).lstrip()
            if pending.startswith(b"["):
                pending, ending = _OPENING + pending[1:], b"}"
            elif pending and not pending.startswith(b"{"):
                raise not_a_trace(path, "it is not a JSON object or array")
            continue
        for cut in _find_cuts(pending):
            try:
                yield _decode(path, pending[: cut.start() + 1] + _CLOSING, len(_CLOSING))
            except _MisplacedCutError:
                continue
            pending = _OPENING + pending[cut.start(1) :]
            break
        if len(pending) > _MAX_PIECE_BYTES:
            raise not_a_trace(path, f"{_MAX_PIECE_BYTES >> 20} MB of it hold no event")
        pending += block
    if not pending:
        raise ProfilerError(f"{path} is empty. Export the trace again.")
    try:
        yield _decode(path, pending + ending, len(ending))
    except _MisplacedCutError:
        raise cut_off(path) from None


def not_a_trace(path: Path, reason: str) -> ProfilerError:
    return ProfilerError(
        f"{path} is not a torch.profiler trace: {reason}. "
        "Give a file written by export_chrome_trace() or tensorboard_trace_handler()."
    )


def _find_cuts(text: bytes) -> list[re.Match[bytes]]:
    """The last few places that look like the gap between two events, the latest first."""
    for tail_bytes in _TAIL_BYTES:
        if cuts := list(_BETWEEN_EVENTS.finditer(text, max(0, len(text) - tail_bytes))):
            return cuts[::-1][:_MOST_CUTS_TRIED]
    return []


def _decode(path: Path, text: bytes, added_bytes: int) -> Piece[Any]:
    try:
        try:
            piece = _decode_precisely(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            text = repair(text)
            piece = _decode_precisely(text)
    except msgspec.ValidationError as error:
        # The event's index counts from the start of the piece, so it would mislead.
        raise not_a_trace(path, re.sub(r"\[\d+\]", "[]", str(error))) from None
    except RecursionError:
        raise not_a_trace(path, "it is nested too deeply") from None
    except msgspec.DecodeError as error:
        fault = re.search(r"(.*) \(byte (\d+)\)", str(error))
        # A number or a word that the end of the text interrupts is reported as malformed.
        if not fault or re.fullmatch(rb"[\w.+-]*", text[int(fault[2]) : len(text) - added_bytes]):
            raise _MisplacedCutError from None
        near = b" ".join(text[max(0, int(fault[2]) - 40) : int(fault[2]) + 20].split())
        raise ProfilerError(
            f"{path} is damaged, or is not one JSON document ({fault[1]}, near "
            f"{near.decode(errors='replace')!r}). Copy or export it again."
        ) from None
    if piece.trace_events is None:
        raise not_a_trace(path, 'it has no "traceEvents" list')
    return piece


def _decode_precisely(text: bytes) -> Piece[Any]:
    piece = _FAST.decode(text)
    # Some versions write nanoseconds since 1970 as a fraction of microseconds.
    times_us = np.array([event.ts or 0.0 for event in piece.trace_events or ()])
    if ((times_us > _MAX_EXACT_US) & (times_us != np.floor(times_us))).any():
        return _EXACT.decode(text)
    return piece
