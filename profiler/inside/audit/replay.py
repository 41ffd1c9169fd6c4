"""Has a rehearsal train twice on one batch, to see what depends on the batch alone."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from ..patches import Function, Patches
from ..rehearsal.for_loops import LoopIterator
from ..rehearsal.loaders import LOADER_ITERATOR, MAP_STYLE
from .calls import Calls

_FORK_TIMEOUT_SECONDS = 15.0


class Replay:
    """The first fetch of the second turn and that of the third give the same samples."""

    def __init__(self, calls: Calls, list_loops: Callable[[], list[LoopIterator]]) -> None:
        self._list_loops = list_loops
        self._calls = calls
        self._loop = calls.record.loop
        self._patches = Patches()
        self._drawn: dict[int, list[Any]] = {}  # indices, by their data set's id
        self._batches: list[Any] | None = None
        self._dataset = 0
        self._is_due = False

    def install(self) -> None:
        self._patches.wrap(f"{LOADER_ITERATOR}._next_index", self._wrap_indices)
        self._patches.wrap(f"{LOADER_ITERATOR}.__next__", self._wrap_next)

    def restore(self) -> None:
        self._patches.restore()
        self._batches = []

    def on_turn(self) -> None:
        self._is_due = True
        for each in self._list_loops()[-1:]:
            each.exchange = self._exchange
            self._patches.on_restore(partial(setattr, each, "exchange", None))

    def _exchange(self, item: Any) -> Any:
        """A loop with no loader may run over batches of indices."""
        is_array = type(item).__name__ in ("Tensor", "ndarray") and item.ndim == 1
        if not (self._is_due and is_array and "int" in str(item.dtype)):
            return item
        self._is_due = False
        if self._batches is None:
            self._batches = [item]
        elif self._batches and len(self._batches[0]) == len(item):
            item, self._calls.record.is_replayed = self._batches.pop(), True
        return item

    def _wrap_indices(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            indices = original(iterator)
            self._drawn.setdefault(id(iterator._dataset), []).append(indices)
            return indices

        return wrapper

    def _wrap_next(self, original: Function) -> Function:
        replace = self._patches.guard(self._replace)

        def wrapper(iterator: Any) -> Any:
            batch = original(iterator)
            is_due = self._is_due and self._loop.clock.thread == get_ident()
            return (replace(iterator) or [batch])[0] if is_due else batch

        return wrapper

    def _replace(self, iterator: Any) -> list[Any]:
        """The batch to give in place of the fetched one, or an empty list."""
        drawn = self._drawn.get(id(iterator._dataset), [])
        # An epoch's last batch may be short, and a model may depend on where that one comes.
        is_usual = len({len(each) if type(each) is list else 1 for each in drawn}) == 1
        is_map_style = iterator._dataset_kind == MAP_STYLE
        if not (is_usual and is_map_style and self._loop.torch.is_grad_enabled()):
            return []
        if self._batches is None and len(drawn) > 1:
            self._batches, self._dataset = [], id(iterator._dataset)
            with self._loop.clock.overhead():
                self._batches = self._load(iterator, drawn[0], drawn[-1])
        if not self._batches or self._dataset != id(iterator._dataset):
            return []
        self._is_due, self._calls.record.is_replayed = False, len(self._batches) == 1
        return [self._batches.pop(0)]

    def _load(self, iterator: Any, other: Any, indices: Any) -> list[Any]:
        """A data set that workers read may not expect the main process, so a fork reads it."""
        record, data = self._calls.record, self._loop.torch.utils.data
        options = iterator._auto_collation, iterator._collate_fn, iterator._drop_last
        fetcher = data._DatasetKind.create_fetcher(MAP_STYLE, iterator._dataset, *options)
        known_turns, known_sites = len(record.turns), len(record.sites)

        def load() -> list[Any]:
            return [fetcher.fetch(each) for each in (other, indices, indices)][1:]

        def load_as_worker() -> object:
            self._loop.torch.set_num_threads(1)
            self._loop.device_timer, record.is_busy = None, False
            fetcher.fetch(other[:1] if type(other) is list else other)  # Files open on first use.
            self._calls.start(with_operators=False)
            return load(), record.turns[known_turns:], [*record.sites.values()][known_sites:]

        if not iterator._num_workers:
            return load()
        with record.working():
            batches, turns, sites = _run_in_fork(load_as_worker)
        record.turns += turns
        record.sites |= {object(): site for site in sites}
        return list(batches)


def _run_in_fork(function: Callable[[], object]) -> Any:
    """It raises if the child fails or takes too long."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writing, "wb") as pipe:
                result = function()
                sys.settrace(None)
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            if not select.select([pipe], [], [], _FORK_TIMEOUT_SECONDS)[0]:
                raise TimeoutError
            return pickle.load(pipe)
    finally:
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
