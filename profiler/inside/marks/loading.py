"""Marks the wait for each batch, however the DataLoader is wrapped."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, finalize

from .. import frames
from ..frames import OWN_FOLDER
from ..patches import Function
from ..protocol import CLOSE, EXHAUSTED, FETCH, OPEN
from .clock import FREE, PASS
from .loop import Loop

_LOADERS = (
    "torch.utils.data.dataloader:DataLoader",
    "torchdata.stateful_dataloader.stateful_dataloader:StatefulDataLoader",
)
_SHUTDOWN = "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter._shutdown_workers"
# How a background thread hands a batch over: (class, what it calls, what the trainer calls).
_HANDOVERS = (
    ("queue:Queue", "put", "get"),
    ("concurrent.futures._base:Future", "set_result", "result"),
)


class Loading:
    def __init__(
        self,
        loop: Loop,
        on_new: Callable[[Any, int], None],
        on_open: Callable[[int], None],
    ) -> None:
        self.latest = 0  # the site of the most recent fetch
        self._loop = loop
        self._clock = loop.clock
        self._on_new = on_new
        self._on_open = on_open
        self._iterators: dict[int, int] = {}  # the sites of those that are alive, by id
        self._channels: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._feeders: dict[int, int] = {}  # background thread -> the site it fetches from
        self._is_feeding = False

    def install(self) -> None:
        patches = self._loop.patches
        for loader in _LOADERS:
            patches.wrap(f"{loader}.__iter__", self._wrap_open)
        patches.wrap("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", self._wrap_fetch)
        patches.wrap(_SHUTDOWN, self._wrap_close)

    def _wrap_open(self, original: Function) -> Function:
        loop, clock = self._loop, self._clock
        name_sites = loop.patches.guard(self._name_sites)
        opened = loop.patches.guard(self._opened)

        def wrapper(loader: Any) -> Any:
            if loop.is_compiling():
                return original(loader)
            owned = loop.owns_thread()
            sites = name_sites(loader, sys._getframe(1)) if clock.thread is not None else None
            if sites is None:
                return original(loader)
            if not owned or clock.level >= PASS:
                iterator = original(loader)
            else:
                outer = clock.enter(sites[0], PASS)
                try:
                    iterator = original(loader)
                finally:
                    clock.leave(outer)
            opened(loader, iterator, sites[1])
            return iterator

        return wrapper

    def _wrap_fetch(self, original: Function) -> Function:
        loop, clock, counter = self._loop, self._clock, self._loop.counter
        is_traced, iterators = loop.is_traced, self._iterators
        adopt = loop.patches.guard(self._adopt, fallback=0)
        note_feeder = loop.patches.guard(self._note_feeder)

        def wrapper(iterator: Any) -> Any:
            if is_traced():
                return original(iterator)
            if clock.thread != get_ident() and not loop.owns_thread():
                note_feeder(iterator)
                return original(iterator)
            site = clock.level < PASS and (iterators.get(id(iterator)) or adopt(iterator))
            if not site:
                return original(iterator)
            if site != self.latest:
                loop.thinning.pause()  # Another loader may be a validation's.
            outer = clock.enter(site, PASS)
            try:
                batch = original(iterator)
                counter.fetched = True
                self.latest = site
                return batch
            except StopIteration:
                clock.mark(EXHAUSTED)
                raise
            finally:
                clock.leave(outer)

        return wrapper

    def _wrap_close(self, original: Function) -> Function:
        clock = self._clock

        def wrapper(iterator: Any) -> Any:
            if clock.thread is None or clock.thread != get_ident() or clock.level != FREE:
                return original(iterator)
            if getattr(iterator, "_shutdown", True):
                return original(iterator)
            outer = clock.enter(clock.site(CLOSE, CLOSE), PASS)
            try:
                return original(iterator)
            finally:
                clock.leave(outer)

        return wrapper

    def _name_sites(self, loader: Any, caller: FrameType) -> tuple[int, int]:
        """The sites of a loader's opening and of its fetches.

        A loader is known by where it is used and what it holds, since many are built anew for
        every pass.
        """
        dataset = loader.dataset
        # An iterable data set may have to read itself to learn its length.
        sized = not isinstance(dataset, self._loop.torch.utils.data.IterableDataset)
        samples = _length(dataset) if sized else None
        key = (caller.f_code, caller.f_lasti, type(dataset), samples, _as_count(loader.batch_size))
        fetch = self._clock.sites.get(key) or self._add_site(key, loader, samples, caller)
        if self._clock.thread == get_ident():
            self._loop.watch_pass(caller)
        return self._clock.site((OPEN, fetch), OPEN, fetch=fetch), fetch

    def _add_site(self, key: object, loader: Any, samples: int | None, caller: FrameType) -> int:
        if is_wrapped := _has_working_wrapper(caller):
            self._loop.thinning.forbid()  # Only the forward shows where the wrapper's work ends.
        site = self._clock.site(
            key,
            FETCH,
            name=type(loader.dataset).__name__,
            loader={
                "samples": samples,
                "batches": None if samples is None else _length(loader),
                "batch_size": _as_count(loader.batch_size),
                "workers": _as_count(loader.num_workers) or 0,
                "prefetch_factor": _as_count(loader.prefetch_factor),
                "persistent_workers": bool(loader.persistent_workers),
                "pin_memory": bool(loader.pin_memory),
            },
            wrapped=is_wrapped,
        )
        self._on_new(loader, site)
        return site

    def _opened(self, loader: Any, iterator: object, site: int) -> None:
        if not isinstance(iterator, self._loop.torch.utils.data.dataloader._BaseDataLoaderIter):
            return
        self._remember(iterator, site)
        workers = [worker.pid for worker in getattr(iterator, "_workers", ())]
        if workers:
            self._clock.journal.note("workers", site=site, pids=workers)
        self._on_open(site)

    def _adopt(self, iterator: Any) -> int:
        """Name the site of an iterator whose making was not seen."""
        kind = type(iterator._dataset)
        site = self._clock.site((FETCH, kind), FETCH, name=kind.__name__)
        self._remember(iterator, site)
        return site

    def _remember(self, iterator: object, site: int) -> None:
        if id(iterator) not in self._iterators:
            finalize(iterator, self._iterators.pop, id(iterator), None).atexit = False
        self._iterators[id(iterator)] = site

    def _note_feeder(self, iterator: Any) -> None:
        """A loader runs in a background thread, so the wait is on whatever that thread fills."""
        if self._clock.thread is None:
            return
        self._feeders[get_ident()] = self._iterators.get(id(iterator)) or self._adopt(iterator)
        if not self._is_feeding:
            self._is_feeding = True
            for owner, give, take in _HANDOVERS:
                self._loop.patches.wrap(f"{owner}.{give}", self._wrap_give)
                self._loop.patches.wrap(f"{owner}.{take}", self._wrap_take)

    def _wrap_give(self, original: Function) -> Function:
        def wrapper(channel: object, /, *args: Any, **kwargs: Any) -> Any:
            site = self._feeders.get(get_ident())
            if site is not None and type(channel).__hash__ is not None:
                self._channels[channel] = site
            return original(channel, *args, **kwargs)

        return wrapper

    def _wrap_take(self, original: Function) -> Function:
        loop, clock = self._loop, self._clock

        def wrapper(channel: object, /, *args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling() or clock.level != FREE or clock.thread != get_ident():
                return original(channel, *args, **kwargs)
            started_ns = clock.now()
            item = original(channel, *args, **kwargs)
            if type(channel).__hash__ is not None and channel in self._channels:
                self.latest = self._channels[channel]
                loop.counter.fetched = True
                clock.backdate(self.latest, started_ns)
            return item

        return wrapper


def _as_count(value: Any) -> int | None:
    """torch takes whatever compares like a number: `False`, `2.0`, a NumPy integer."""
    try:
        return int(value)
    except Exception:
        return None


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception:
        return None


def _has_working_wrapper(caller: FrameType) -> bool:
    """Whether batches pass through an iterator that works on them before the loop gets them."""
    for frame in frames.walk(caller):
        if not frames.is_iterator(frame.f_code) or frame.f_code.co_filename.startswith(OWN_FOLDER):
            break
        if frames.works_before_yielding(frame.f_code, frame.f_lasti):
            return True
    return False
