"""Runs torch.profiler for a few iterations. The trace is read outside this process."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .disguise import ignoring_warnings
from .hiding.trace import hide_trace
from .journal import Journal
from .marks.loop import Loop
from .patches import Function
from .protocol import ANCHOR

# A trace lives in memory until it is exported, and a few slow steps can fill gigabytes.
MOST_ITERATIONS = 3
_ENOUGH_NS = 5 * 10**9
_MOST_NS = 60 * 10**9
_MOST_CALLS = 2_000
_LOG_LEVEL, _ERRORS_ONLY = "FLAGS_caffe2_log_level", 2
_BLOCK_BYTES = 1 << 20
_NOT_EXPORTED = (
    "torch.profiler's trace could not be read, so no operators were recorded. Check that TMPDIR "
    "has room for it."
)
_MOST_ANCHORS, _TIGHT_ANCHOR_NS = 20, 50_000
# Every kind of profiler passes through one of these, ITT and NVTX ranges too, before it starts.
_PROFILERS = (
    "torch.profiler:profile.__init__",
    "torch.autograd.profiler:_prepare_profiler",
    "torch.autograd.profiler:_run_on_profiler_start",
    "torch.autograd.profiler_legacy:_enable_profiler_legacy",
)


class Tracer:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._profile: Any = None
        self._is_users_turn = False
        self._is_starting = False
        self._first_iteration = 0
        self._anchor_ns = 0
        self._calls = 0
        self._restore_log_level: Callable[[], object] = bool

    @property
    def is_running(self) -> bool:
        return self._profile is not None

    def install(self) -> None:
        patches = self._loop.patches
        for path in _PROFILERS:
            patches.wrap(path, patches.before(self._give_way, unless=lambda: self._is_starting))
        # Recorded shapes hold weak references to their tensors, and a swap refuses those.
        finish = patches.before(lambda *_: self.finish(), self._loop.is_elsewhere)
        patches.wrap("torch.utils:swap_tensors", finish)

    def start(self, first_iteration: int) -> None:
        loop = self._loop
        torch = loop.torch
        if self._is_users_turn or torch._C._autograd._profiler_enabled():
            message = "The script runs a profiler of its own, so no operators were recorded."
            loop.clock.journal.note("warning", id="no-trace", message=message)
            return
        activities = [torch.profiler.ProfilerActivity.CPU]
        if loop.device_timer is not None:
            kind = loop.device_timer.device.type.upper()
            activities += [x for x in torch.profiler.supported_activities() if x.name == kind]
        self._is_starting = True
        with _silenced():
            options = {"record_shapes": True, "profile_memory": self._hush_allocator()}
            profile = torch.profiler.profile(activities=activities, **options)
            profile.start()
        self._is_starting = False
        self._profile, self._first_iteration = profile, first_iteration
        loop.clock.journal.note("trace-start", first=first_iteration)
        loop.clock.journal.note("fact", name="interpreter", value=_describe_interpreter(torch))
        self._anchor_ns = record_anchor(torch.profiler.record_function, loop.clock.now)
        loop.clock.recode = loop.patches.guard(self._count_call)

    def has_enough(self, completed: int) -> bool:
        return (
            completed + 1 >= self._first_iteration + MOST_ITERATIONS
            or self._loop.clock.now() - self._anchor_ns > _ENOUGH_NS
        )

    def finish(self, in_iteration: bool = True) -> None:
        profile, self._profile = self._profile, None
        if profile is None:
            return
        clock, counter = self._loop.clock, self._loop.counter
        clock.recode = None
        end_ns = clock.now()
        with clock.overhead(), _silenced():
            profile.stop()
            self._restore_log_level()
            clock.journal.note(
                "trace-end",
                last=counter.count + in_iteration,
                anchor_ns=self._anchor_ns,
                end_ns=end_ns,
            )
            clock.journal.flush()  # Exporting can exhaust memory or the disk.
            try:
                _export(profile, clock.journal)
            finally:
                profile.profiler = None  # Its records would wait for the cycle collector.

    def abandon(self) -> None:
        profile, self._profile = self._profile, None
        if profile is not None:
            with _silenced():
                profile.stop()
            profile.profiler = None
        self._restore_log_level()

    def _hush_allocator(self) -> bool:
        """It would warn on the script's stderr of each thousandth block that predates the trace."""
        try:
            level = ctypes.c_int.in_dll(ctypes.CDLL(self._loop.torch._C.__file__), _LOG_LEVEL)
        except (OSError, ValueError):
            return False
        self._restore_log_level = functools.partial(setattr, level, "value", level.value)
        level.value = max(level.value, _ERRORS_ONLY)
        return True

    def _count_call(self, code: int) -> int:
        """Cut the trace short if it runs into something long, such as a whole validation."""
        self._calls += 1
        if self._calls > _MOST_CALLS or self._loop.clock.now() - self._anchor_ns > _MOST_NS:
            self.finish()
        return code

    def _give_way(self, *_: object) -> None:
        """Two profilers at once crash, so ours ends as soon as the script builds one."""
        self._is_users_turn = True
        self.finish()


def _export(profile: Any, journal: Journal) -> None:
    """The labels are hidden on the way, so that the run folder never holds them."""
    path = journal.stem + ".operators.json"
    if journal.keep_text:
        profile.export_chrome_trace(path)
        return
    with tempfile.TemporaryDirectory(prefix="trainprof-") as folder:
        profile.export_chrome_trace(exported := os.path.join(folder, "trace.json"))
        try:
            with open(exported, "rb") as trace, open(path, "wb") as output:
                output.writelines(hide_trace(iter(lambda: trace.read(_BLOCK_BYTES), b"")))
        except (ValueError, FileNotFoundError):  # Kineto says nothing when a disk is full.
            journal.note("warning", id="no-trace", message=_NOT_EXPORTED)


def record_anchor(annotate: Function, now: Callable[[], int]) -> int:
    """The last anchor's middle, known on both clocks, lets phases be laid over the trace later.

    A stall inside it would shift every operator by half of the stall, so a long one is made again.
    """
    for _ in range(_MOST_ANCHORS):
        started_ns = now()
        with annotate(ANCHOR):
            anchor_ns = now()
        if now() - started_ns < _TIGHT_ANCHOR_NS:
            break
    return anchor_ns


def _describe_interpreter(torch: Any) -> dict[str, object] | None:
    """How to start this Python with this torch again, to measure what the machine can do."""
    # In a bundled or embedded Python, `sys.executable` is the user's own program.
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    if not is_python or hasattr(sys, "frozen"):
        return None
    paths = [os.path.dirname(os.path.dirname(torch.__file__))]
    paths += [each for each in map(str, sys.path) if each.endswith("-packages")]
    return {"executable": sys.executable, "paths": paths, "threads": torch.get_num_threads()}


@contextmanager
def _silenced() -> Iterator[None]:
    """Kineto complains on stderr when it finds no GPU, which would pass for the script's error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, ignoring_warnings():
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
