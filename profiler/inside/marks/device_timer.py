"""Times an accelerator: CUDA and ROCm by events, and any other by waiting for it at the marks.

An event goes into the training stream at each mark, and is read once it has passed. Analysis moves
the mark to that moment, so queued work counts for the phase that queued it, not the one that waits.
Work on other streams counts only as far as the training stream waits for it.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ..patches import Function
from .clock import Clock

VARIABLE = "TRAINPROF_SYNCHRONIZE"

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


def open_timer(
    torch: Any, device: Any, clock: Clock, guard: Callable[[Function], Function]
) -> DeviceTimer | None:
    """None if the device cannot be waited for. MPS's events can hang, and XPU's are slow."""
    module = getattr(torch, device.type, None)
    if device.type == "cuda" and not os.environ.get(VARIABLE):
        return EventTimer(torch, device, clock, guard)
    has_device = device.type not in ("cpu", "meta") and hasattr(module, "synchronize")
    return DeviceTimer(torch, device, clock, guard) if has_device else None


class DeviceTimer:
    """Waits for the device at each mark, while the clock records stacks: so in the window."""

    def __init__(
        self, torch: Any, device: Any, clock: Clock, guard: Callable[[Function], Function]
    ) -> None:
        self.device = device
        self.module = getattr(torch, device.type)  # such as `torch.cuda`
        # An event would become part of a graph that is being captured, and a wait would spoil it.
        self.is_capturing: Callable[[], bool] = getattr(
            self.module, "is_current_stream_capturing", bool
        )
        self._accelerator = getattr(torch, "accelerator", None)
        self._clock = clock
        self._try_to_wait = guard(self.synchronize)

    @property
    def name(self) -> str:
        named = getattr(self.module, "get_device_name", None)
        return str(named(self.device) if named else self.device.type.upper())

    def synchronize(self) -> None:
        if self.is_capturing():
            return
        if self._accelerator is not None and self._accelerator.is_available():
            self._accelerator.synchronize(self.device)
        else:
            self.module.synchronize()

    def stamp(self) -> int:
        """The time for a mark."""
        if self._clock.recode is not None:
            self._try_to_wait()
        return self._clock.now()

    def follow_stream(self) -> None:
        """A wait is for all streams."""

    def finish(self) -> None:
        """Nothing is left to read."""


class EventTimer(DeviceTimer):
    """Follows how far the device lags behind the host, and waits for it only at the end."""

    def __init__(
        self, torch: Any, device: Any, clock: Clock, guard: Callable[[Function], Function]
    ) -> None:
        super().__init__(torch, device, clock, guard)
        self._stream = self.module.default_stream(device)
        self._now = clock.now
        self._journal = clock.journal
        self._try_to_record = guard(self._record)
        self._queued: deque[tuple[Any, int]] = deque()
        self._spare: list[Any] = []
        self._passed: tuple[Any, int] | None = None  # the last event read, and when it passed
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

    def is_training_stream(self, stream: Any) -> bool:
        return bool(stream == self._stream)

    def find_side_stream(self) -> Any:
        """The current stream, or None if that is the training stream."""
        stream = self.module.current_stream(self.device)
        return None if stream == self._stream else stream

    def stamp(self) -> int:
        """The time for a mark, with an event queued to go with it."""
        now_ns = self._now()
        self._try_to_record(now_ns)
        return now_ns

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

    def _make_event(self) -> Any:
        self._events.append(self.module.Event(enable_timing=True))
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
