"""Follows how far a CUDA or ROCm device lags behind the host, and waits for it only at the end.

An event goes into the training stream at each mark, and is read once it has passed. Analysis moves
the mark to that moment, so queued work counts for the phase that queued it, not the one that waits.
Work on other streams counts only as far as the training stream waits for it.
"""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ..patches import Function
from .clock import Clock

# Marks closer together than this have next to no work between them, and share one event.
_LEAST_GAP_NS = 30_000
# The driver holds the host back long before this, unless the device hangs.
_MOST_QUEUED = 16_384
_MOST_LAG_US = 2**32 - 1
# A collective whose peer has died never ends, and the script must still be able to.
_PATIENCE_SECONDS = 5
_POLL_SECONDS = 0.002
_UNFINISHED = (
    "The device had not finished its work when the run ended, so the last iterations read too "
    "short. If the window is among them, end it earlier."
)


class DeviceTimer:
    def __init__(
        self, cuda: Any, device: Any, clock: Clock, guard: Callable[[Function], Function]
    ) -> None:
        self._cuda = cuda
        self._device = device
        self._stream = cuda.default_stream(device)
        # An event would become part of a graph that is being captured, and a query would spoil it.
        self.is_capturing: Callable[[], bool] = cuda.is_current_stream_capturing
        self._now = clock.now
        self._journal = clock.journal
        self._try_to_record = guard(self._record)
        self._queued: deque[tuple[Any, int]] = deque()
        self._spare: list[Any] = []
        self._passed: tuple[Any, int] | None = None  # the last event read, and when it passed
        self._due_ns = 0
        self._is_finished = False
        # Destroying an event in a forked child aborts it. So the list of them all gets a reference
        # that neither the garbage collector nor the interpreter's exit will ever drop.
        self._events: list[Any] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._events))
        self.follow_stream()

    def follow_stream(self) -> None:
        """Take the current stream as the training stream."""
        stream = None if self.is_capturing() else self.find_side_stream()
        if stream is not None:
            self._stream = stream
            self.insist()

    def is_training_stream(self, stream: Any) -> bool:
        return bool(stream == self._stream)

    def find_side_stream(self) -> Any:
        """The current stream, or None if that is the training stream."""
        stream = self._cuda.current_stream(self._device)
        return None if stream == self._stream else stream

    def stamp(self) -> int:
        """The time for a mark, with an event queued to go with it."""
        now_ns = self._now()
        if now_ns >= self._due_ns:
            self._try_to_record(now_ns)
        return now_ns

    def synchronize(self) -> None:
        self._cuda.synchronize(self._device)

    def insist(self) -> None:
        """Give the next mark an event of its own, however soon it comes."""
        self._due_ns = 0

    def finish(self) -> None:
        """Wait for the events that are still queued, then destroy them all."""
        self._is_finished = True
        # After an error on the device, every call raises it again.
        with contextlib.suppress(RuntimeError):
            if not self.is_capturing():
                self._drain()
        if self._queued:
            self._journal.note("warning", id="unfinished-device", message=_UNFINISHED)
        self._passed = None
        for events in (self._queued, self._spare, self._events):
            events.clear()

    def _record(self, now_ns: int) -> None:
        if self._is_finished or self.is_capturing():
            return
        self._collect()
        if len(self._queued) < _MOST_QUEUED:
            event = self._spare.pop() if self._spare else self._make_event()
            event.record(self._stream)
            self._queued.append((event, now_ns))
            self._due_ns = now_ns + _LEAST_GAP_NS

    def _make_event(self) -> Any:
        self._events.append(self._cuda.Event(enable_timing=True))
        return self._events[-1]

    def _drain(self) -> None:
        waited = 0.0
        while self._queued and waited < _PATIENCE_SECONDS:
            count = len(self._queued)
            self._collect()
            if len(self._queued) < count:
                waited = 0.0
            else:
                time.sleep(_POLL_SECONDS)
                waited += _POLL_SECONDS

    def _collect(self) -> None:
        """Read the events that have passed.

        The device tells only the time between events. Each passed no sooner than it was queued and
        no later than now, and those bounds keep its clock tied to the host's with no sync.
        """
        queued = self._queued
        while queued and queued[0][0].query():
            event, queued_ns = queued.popleft()
            passed_ns = queued_ns
            if self._passed is not None:
                earlier, earlier_ns = self._passed
                chained_ns = earlier_ns + round(earlier.elapsed_time(event) * 1e6)
                passed_ns = min(max(queued_ns, chained_ns), self._now())
                self._spare.append(earlier)
            self._passed = event, passed_ns
            self._journal.lags += (min((passed_ns - queued_ns) // 1000, _MOST_LAG_US), queued_ns)
