"""Times the user's statements and functions, and what those call, with the values in and out."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import frames
from ..hiding.known import is_number
from ..probes.process import list_library_folders
from .operators import Operators
from .record import FUNCTION, LEAST_STEP_NS, LINE, LOADING, MODULE, Instant, Place, Record, Turn
from .statements import Statement, map_statements, read_arguments, read_values
from .values import fingerprint, list_tensors, measure, measure_chunk, measure_distinct

_MOST_REPEATS = 1000  # of one function or line, in a turn
_MOST_CALLS = 500_000  # Every Python call is slowed a little.
_MOST_SETTINGS = 6  # of a library's function: its arguments that are numbers or switches
_TORCH = f"{os.sep}torch{os.sep}"
# These leave their fast path if a mode is set, and that would change the last digits.
_FAST_PATHS = tuple(
    f"{each}.forward"
    for each in ("MultiheadAttention", "TransformerEncoder", "TransformerEncoderLayer")
)
_FETCHES = ("_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Ending = Callable[[Any], None]  # It is called with a function's result, as that returns.


class Calls:
    """Python's trace function, from `start` to `stop`."""

    def __init__(self, record: Record) -> None:
        self.record = record
        libraries = (frames.OWN_FOLDER, *list_library_folders(record.loop))
        self.is_users = functools.cache(lambda file: frames.is_user_file(file, libraries))
        self.operators = Operators(record, self.find_place)
        self.is_on = False
        self._has_mode = False
        self._calls = 0
        self._counts: Counter[object] = Counter()
        self._modules = 0  # that are running
        self._inputs: dict[int, list[tuple[tuple[int, ...], int | None]]] = {}  # by module
        self._on_call = record.guard(self._trace_call)

    def start(self, with_operators: bool) -> None:
        self.is_on, self._has_mode, self._calls = True, with_operators, 0
        for frame in frames.walk(sys._getframe()):
            if self.is_users(frame.f_code.co_filename):
                frame.f_trace = _FrameTracer(self, frame)
        if with_operators:
            self.operators.push()
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """Inside an operator the mode cannot be removed. The next call then does it."""
        record, self.is_on = self.record, False
        record.end_turn()
        with record.loop.torch._C.DisableTorchFunction():
            self.operators.note_living_tensors()
        if self.operators.remove() or not record.is_busy:
            self._has_mode = False
        if not self._has_mode and sys.gettrace() is self._on_call:
            sys.settrace(None)
        for frame in frames.walk(sys._getframe()):
            if isinstance(frame.f_trace, _FrameTracer):
                frame.f_trace = frame.f_trace.close()

    def begin_turn(self, kind: str) -> None:
        self._counts.clear()
        self.record.begin_turn(kind)

    def find_place(self, frame: FrameType) -> Place | None:
        """The innermost of the user's lines."""
        for each in frames.walk(frame):
            if self.is_users(each.f_code.co_filename):
                return each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_qualname
        return None

    def has_room_for(self, key: object) -> bool:
        self._counts[key] += 1
        return self._counts[key] <= _MOST_REPEATS

    def _trace_call(self, frame: FrameType, *_: object) -> _FrameTracer | None:
        record, code = self.record, frame.f_code
        if record.is_busy or code.co_filename.startswith(frames.OWN_FOLDER):
            return None
        self._calls += 1
        name = code.co_qualname
        if not self.is_on or self._calls > _MOST_CALLS or name.startswith("_TorchDynamoContext."):
            self.stop()
        elif name == "swap_tensors":  # It refuses a tensor that has a weak reference.
            with record.working():
                self.operators.note_living_tensors()
        elif name in _FAST_PATHS and self._has_mode:
            return _FrameTracer(self, frame, self._suspend_mode(frame))
        elif name in _FETCHES:
            return _FrameTracer(self, frame, self._watch_fetch(frame))
        elif record.turn is not None and self._is_wanted(frame) and self.has_room_for(code):
            with record.working():
                ending = None if code.co_flags & _SUSPENDS else self._watch_call(frame)
                return _FrameTracer(self, frame, ending)
        return None

    def _is_wanted(self, frame: FrameType) -> bool:
        code, turn = frame.f_code, self.record.turn
        if code.co_qualname == "Module._call_impl":
            return not self._modules or self._is_called_by_user(frame)
        if self.is_users(code.co_filename):
            return True
        if _TORCH in code.co_filename and not code.co_filename.endswith("serialization.py"):
            return False
        is_step_of_loading = code.co_name in ("__getitem__", "__call__")
        is_loading = turn is not None and turn.kind == LOADING
        return self._is_called_by_user(frame) or (is_loading and is_step_of_loading)

    def _is_called_by_user(self, frame: FrameType) -> bool:
        for each in frames.walk(frame.f_back):
            code = each.f_code
            is_ours = code.co_filename.startswith(frames.OWN_FOLDER)
            if not is_ours and "call_impl" not in code.co_name:
                return self.is_users(code.co_filename)
        return False

    def _watch_call(self, frame: FrameType) -> Ending | None:
        record, code, inputs = self.record, frame.f_code, read_arguments(frame)
        if not frame.f_back or (place := self.find_place(frame.f_back)) is None:
            return None
        kind, name, length = FUNCTION, code.co_qualname.rpartition("<locals>.")[2], 0
        key: object = code
        if code.co_qualname == "Module._call_impl":
            kind, name, key = MODULE, type(inputs["self"]).__name__, id(inputs["self"])
            length = self._measure_growth(inputs) if record.may_read_values else 0
            self._modules += 1
        settings = {} if self.is_users(code.co_filename) else _list_settings(inputs)
        site, turn = record.site((key, place), kind, name, place, settings=settings), record.turn

        def on_return(result: Any) -> None:
            if kind == MODULE:
                self._modules -= 1
            end, distinct = record.now(), 1.0
            if end.net_ns - start.net_ns >= LEAST_STEP_NS and record.turn is turn:
                if kind == MODULE and record.may_read_values:
                    distinct = measure_distinct((inputs["args"], inputs["kwargs"]), result)
                record.add_step(site, start, end, inputs, result, length=length, distinct=distinct)

        start = record.now()
        return on_return

    def _measure_growth(self, inputs: dict[str, Any]) -> int:
        """The length of an input that is the last call's with one more item, as in generation."""
        tensors = [x for x in list_tensors((inputs["args"], inputs["kwargs"])) if x.ndim > 1]
        earlier = self._inputs.get(id(inputs["self"]), [])
        self._inputs[id(inputs["self"])] = [(x.shape, fingerprint(x)) for x in tensors]
        for tensor, (shape, known) in zip(tensors, earlier, strict=False):
            for axis in (1, 0):
                # With a cache, the mask still grows, but the tokens come one at a time.
                is_whole = all(each.shape[axis] > 1 for each in tensors)
                if not (known and is_whole and tensor.shape[axis] == shape[axis] + 1):
                    continue
                if fingerprint(tensor.narrow(axis, 0, shape[axis])) == known:
                    return int(tensor.shape[axis])
        return 0

    def _suspend_mode(self, frame: FrameType) -> Ending | None:
        if not self.operators.remove():
            return None
        with self.record.working():
            self.operators.add_reader(read_arguments(frame))
        return lambda _: self.operators.push()

    def _watch_fetch(self, frame: FrameType) -> Ending | None:
        record, outer = self.record, self.record.turn
        if (outer is not None and outer.kind == LOADING) or not record.may_read_values:
            return None
        indices = read_arguments(frame)["possibly_batched_index"]
        if (turn := record.begin_turn(LOADING)) is None:
            record.turn = outer
            return None
        counts, self._counts = self._counts, Counter()

        def on_return(batch: Any) -> None:
            record.end_turn()
            turn.indices, turn.result = record.number(indices, True), record.number(batch, True)
            turn.sample_bytes = measure(batch)[0] // (len(indices) if type(indices) is list else 1)
            record.turn, self._counts = outer, counts

        return on_return


def _list_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    settings = [
        (name, value)
        for name, value in arguments.items()
        if type(value) is bool or (type(value) in (int, float) and is_number(str(value)))
    ]
    return dict(settings[:_MOST_SETTINGS])


class _FrameTracer:
    """One frame's trace function."""

    def __init__(self, calls: Calls, frame: FrameType, ending: Ending | None = None) -> None:
        self._calls = calls
        self._ending = ending
        self._earlier = (
            frame.f_trace.close() if isinstance(frame.f_trace, _FrameTracer) else frame.f_trace
        )
        file = frame.f_code.co_filename
        is_plain = calls.is_users(file) and not frame.f_code.co_name.endswith(("comp>", "expr>"))
        self._statements = map_statements(file) if is_plain else {}
        self._open: tuple[Statement, Turn, list[Any], Instant] | None = None
        self._on_event = calls.record.guard(_FrameTracer._trace_event)

    def __call__(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "return" or (self._statements and not self._calls.record.is_busy):
            self._on_event(self, frame, event, value)

    def close(self) -> Any:
        """Returns the trace function that the frame had before."""
        self._open = self._ending = None
        return self._earlier

    def _trace_event(self, frame: FrameType, event: str, value: Any) -> None:
        calls, record = self._calls, self._calls.record
        statement = self._statements.get(frame.f_lineno) if event == "line" else None
        if not calls.is_on or event == "exception":
            self._open = None
        if not calls.is_on or (self._open and self._open[0] is statement):
            return
        if statement and not (record.turn and calls.has_room_for((frame.f_code, statement.line))):
            statement = None
        ending = self._ending if event == "return" else None
        if not (self._open or statement or ending):
            return
        with record.working():
            self._end_statement(frame, value)
            if statement and record.turn:
                inputs = read_values(frame, statement.reads)
                self._open = statement, record.turn, inputs, record.now()
            if ending:
                self._ending = None
                ending(value)

    def _end_statement(self, frame: FrameType, returned: Any) -> None:
        record, opened, self._open = self._calls.record, self._open, None
        if opened is None:
            return
        (statement, turn, inputs, start), end = opened, record.now()
        if end.net_ns - start.net_ns < LEAST_STEP_NS or record.turn is not turn:
            return
        code = frame.f_code
        place = code.co_filename, statement.line, code.co_qualname
        result = read_values(frame, statement.writes) if statement.writes else returned
        chunk = max(map(measure_chunk, inputs), default=(0, []))
        name = "chunk" if chunk[0] > measure(result)[0] else ""
        site = record.site((place, name), LINE, name, place)
        record.add_step(site, start, end, inputs, result, size=chunk if name else None)
