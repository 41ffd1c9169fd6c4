"""Looks into some of each loader's fetches: whether they work or wait, and what they open."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from threading import get_ident
from typing import Any

from ..marks.loop import Loop
from ..patches import Function, Patches
from .datasets import MOST_FILES, describe_resize
from .shapes import ShapeProbe

# Measuring a fetch costs some 30 microseconds. So after the first few only one in a stride is
# measured, and none of a loader whose fetches are brief.
_FIRST_FETCHES = 16
_STRIDE = 13
_BRIEF_FETCHES = 4
_BRIEF_NS = 3 * 10**6
_ITERATORS = (
    "torch.utils.data.dataloader:_SingleProcessDataLoaderIter",
    "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter",
    "torchdata.stateful_dataloader.stateful_dataloader:_StatefulSingleProcessDataLoaderIter",
    "torchdata.stateful_dataloader.stateful_dataloader:_StatefulMultiProcessingDataLoaderIter",
)


class _Tally:
    """An estimate of one data set's fetches in training. The first is left out, as a warm-up."""

    def __init__(self) -> None:
        self.sites: list[int] = []
        self.batch_size: int | None = None
        self.fetches = self.written = 0  # those that were measured
        self.skips = 0  # fetches to let pass before the next is measured; negative for ever
        self.wall_ns = self.cpu_ns = 0
        self.queued_ns: int | None = 0
        self.files: list[str] = []
        self.opened_size: object = None
        self.resized: set[tuple[int, int]] = set()

    def add(self, before: tuple[int, int, int | None], is_setup: bool) -> None:
        wall_ns, cpu_ns, queued_ns = _read_clocks()
        if is_setup and self.fetches:
            return
        self.fetches += 1
        weight = _STRIDE if self.fetches > _FIRST_FETCHES else self.fetches > 1
        self.wall_ns += weight * (wall_ns - before[0])
        self.cpu_ns += weight * (cpu_ns - before[1])
        if self.queued_ns is None or queued_ns is None or before[2] is None:
            self.queued_ns = None
        else:
            self.queued_ns += weight * (queued_ns - before[2])
        if self.fetches >= _BRIEF_FETCHES and self.wall_ns < _BRIEF_NS * (self.fetches - 1):
            self.skips = -1
        elif self.fetches >= _FIRST_FETCHES:
            self.skips = _STRIDE - 1

    def describe(self) -> dict[str, Any]:
        sizes = set(self.resized)
        shorter = {min(size) for size in sizes}
        sides = list(sizes.pop()[::-1]) if len(sizes) == 1 else list(shorter)
        return {
            "seconds": self.wall_ns / 1e9,
            "cpu_seconds": self.cpu_ns / 1e9,
            "queued_seconds": None if self.queued_ns is None else self.queued_ns / 1e9,
            "files": self.files[:],
            "resize": describe_resize("resize", sides, max(sides)) if len(shorter) == 1 else None,
        }


class FetchProbe:
    def __init__(self, loop: Loop, shapes: ShapeProbe, read_device: Callable[[], None]) -> None:
        self._loop = loop
        self._shapes = shapes
        self._read_device = read_device
        self._tallies: dict[int, _Tally] = {}  # by the data set's id
        self._current: _Tally | None = None
        self._patches = Patches()

    def install(self) -> None:
        patches = self._patches
        self._loop.patches.on_restore(patches.restore)
        for iterator in _ITERATORS:
            patches.wrap(f"{iterator}._next_data", self._wrap_fetch)
        for name, see in (("open", self._see_open), ("Image.resize", self._see_resize)):
            patches.wrap(f"PIL.Image:{name}", patches.after(see, self._is_outside_fetch))

    def add_loader(self, loader: Any, site: int) -> None:
        tally = self._tallies.setdefault(id(loader.dataset), _Tally())
        tally.sites.append(site)
        tally.batch_size = loader.batch_size if type(loader.batch_size) is int else None

    def finish(self) -> None:
        """Capture is over, and the rest of the run should pay nothing."""
        self._patches.restore()
        self._shapes.finish()

    def write(self, is_last: bool) -> None:
        for tally in list(self._tallies.values()):
            is_due = tally.fetches >= 2 * tally.written or is_last
            if is_due and tally.written != tally.fetches:
                tally.written = tally.fetches
                for site in tally.sites[:]:
                    self._loop.clock.journal.note(
                        "fact", name=f"fetches:{site}", value=tally.describe()
                    )

    def _wrap_fetch(self, original: Function) -> Function:
        loop, clock, shapes, tallies = self._loop, self._loop.clock, self._shapes, self._tallies
        read_device, see = loop.patches.guard(self._read_device), loop.patches.guard(shapes.see)

        def wrapper(iterator: Any) -> Any:
            if loop.is_compiling() or clock.thread != get_ident():
                return original(iterator)
            tally = tallies.get(id(iterator._dataset))
            if tally is None:
                batch = original(iterator)
            elif tally.skips:
                tally.skips -= 1
                batch = original(iterator)
            else:
                if tally.fetches < _BRIEF_FETCHES:
                    read_device()
                self._current, before = tally, _read_clocks()
                try:
                    batch = original(iterator)
                finally:
                    self._current = None
                tally.add(before, is_setup=not loop.counter.count)
            if shapes.is_watching:
                started_ns = clock.now()
                see(batch, tally and tally.batch_size)
                clock.discount(started_ns)
            return batch

        return wrapper

    def _is_outside_fetch(self) -> bool:
        return self._loop.is_elsewhere() or self._current is None

    def _see_open(self, image: Any, source: Any, *_: object) -> None:
        tally = self._current
        assert tally is not None
        tally.opened_size = image.size
        if len(tally.files) < MOST_FILES:
            is_path = isinstance(source, (str, os.PathLike))
            path = source if is_path else getattr(source, "name", None)
            # The name of a remote file may be a signed URL.
            if isinstance(path, (str, os.PathLike)) and (is_path or os.path.exists(path)):
                tally.files.append(os.path.abspath(os.fsdecode(path)))

    def _see_resize(self, image: Any, source: Any, *_: object) -> None:
        tally = self._current
        assert tally is not None
        if source.size == tally.opened_size and len(tally.resized) < MOST_FILES:
            tally.resized.add((int(image.size[0]), int(image.size[1])))
        tally.opened_size = None


def _read_clocks() -> tuple[int, int, int | None]:
    """This thread's wall time, CPU time, and time spent ready to run but without a core."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            queued_ns = int(file.read().split()[1])
    except (OSError, ValueError, IndexError):
        queued_ns = None
    return time.perf_counter_ns(), time.thread_time_ns(), queued_ns
