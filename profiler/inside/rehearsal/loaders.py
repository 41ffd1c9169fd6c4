"""DataLoaders as counters: skips their batches without loading them, and looks at their queues."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import re
import time
import weakref
from collections import UserDict, deque
from collections.abc import Callable, Iterator
from typing import Any

from ..patches import Function, Patches
from .counters import Counter, Frames

LOADER_ITERATOR = "torch.utils.data.dataloader:_BaseDataLoaderIter"
MAP_STYLE = 0  # torch's `_DatasetKind.Map`

_MOST_REMEMBERED_BATCHES = 2000
# They give every sample once in each pass, in an order that says nothing of its cost.
_PLAIN_SAMPLERS = re.compile(r"(Subset|Seedable)?RandomSampler|(Sequential|Distributed)Sampler")


class Loader(Counter):
    """Counts the batches of its latest pass."""

    drives_loop = True

    def __init__(self, iterator: Any, may_repeat: bool) -> None:
        self.length = _measure_length(iterator)
        self.workers = int(getattr(iterator, "_num_workers", 0))
        self.seen_length: int | None = None  # of a stream's latest whole pass
        self.dataset = id(iterator._dataset)
        size = getattr(iterator._index_sampler, "batch_size", None)
        self.kind = type(iterator._dataset), self.length, size, self.workers
        self.capacity = self.workers * int(getattr(iterator, "_prefetch_factor", 0) or 0)
        self.is_map_style = iterator._dataset_kind == MAP_STYLE  # Else it is a stream.
        self.has_trained = False
        self.is_assumed_endless = False
        self.read_seconds = 0.0  # spent on reading a stream only to skip it
        self.current: Callable[[], Any] = weakref.ref(iterator)
        self.stand_in: Any = None  # While a skip pulls a loop's items, each is a copy of this.
        self.error: BaseException | None = None  # met while skipping, and raised at the next fetch
        self.is_skipping = self.was_cut = False
        self.never_repeats = False  # It has had a whole pass, or its data is too large for memory.
        self.delivered = 0  # batches, in the latest pass
        self._may_repeat = may_repeat
        self._first_pass: dict[int, Any] = {}  # the indices of each batch, by its position
        self._repeated: list[Any] = []  # the same, once that pass is over
        self._paged_in = _count_paged_bytes()

    @property
    def has_repeated(self) -> bool:
        return bool(self._repeated)

    @property
    def can_skip(self) -> bool:
        """Without reading every batch."""
        return self.is_map_style or self.length is not None or self.is_assumed_endless

    def read(self, running: Frames) -> float | None:
        if (iterator := self.current()) is None:
            return None
        if self.length is not None and iterator._num_yielded > self.length:
            self.length = None  # Its sampler repeats for ever, whatever it says.
        return int(iterator._num_yielded)

    def count_remaining(self) -> float | None:
        position = self.read({})
        if self.error is not None:
            return 0
        return None if self.length is None or position is None else self.length - position

    def count_queued(self) -> int:
        """The batches that its workers have finished, and the loop has yet to take."""
        iterator = self.current()
        with contextlib.suppress(AttributeError, NotImplementedError):
            waiting = sum(len(each) == 2 for each in iterator._task_info.values())
            return int(waiting + iterator._data_queue.qsize())
        return 0

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        if (iterator := self.current()) is None:
            return 0
        goal = round(start + amount)
        if self.can_skip:
            self.was_cut = True
            jump = goal - iterator._num_yielded
            if self.is_map_style:
                # The batches that workers hold are dropped below, so the same one comes next.
                jump -= getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0)
                deque(itertools.islice(iterator._sampler_iter, max(0, jump)), maxlen=0)
                iterator._trainprof_drawn += max(0, jump)
                deadline = math.inf
            iterator._num_yielded += max(0, jump)
        self.is_skipping = False
        try:
            while iterator._num_yielded < goal and time.monotonic() < deadline:
                next(iterator)
        except Exception as error:
            self.error = error
        self.is_skipping = True
        if not self._repeated:
            self._first_pass = {x: y for x, y in self._first_pass.items() if not start <= x < goal}
        return float(min(iterator._num_yielded, goal) - start)

    def begin_pass(self) -> None:
        """In the real job, a later pass finds every sample in whatever cache the first one filled.

        So after a first pass that was cut, later ones repeat the batches that it did load.
        """
        self.error = None
        if self._repeated:
            return
        loaded = [each for each in self._first_pass.items() if each[0] < self.delivered]
        self._first_pass = {}
        if self.was_cut and not self.never_repeats and self.has_trained and loaded and self.length:
            self._first_pass = dict(loaded[:_MOST_REMEMBERED_BATCHES])
            self.never_repeats = not self._fits_in_memory()
            self._repeated = [] if self.never_repeats else list(self._first_pass.values())

    def choose_indices(self, iterator: Any, indices: Any) -> Any:
        """By the batch's position alone, so that workers, which draw ahead, get the same."""
        is_plain = self._may_repeat and self.is_map_style and _has_plain_sampler(iterator)
        if self.never_repeats or not is_plain:
            return indices
        first, position = self._first_pass, iterator._trainprof_drawn - 1
        if not self._repeated:
            if len(first) < 2 * _MOST_REMEMBERED_BATCHES:
                first[position] = indices
            return indices
        repeated = first.get(position, self._repeated[position % len(self._repeated)])
        return repeated if _count_samples(repeated) == _count_samples(indices) else indices

    def _fits_in_memory(self) -> bool:
        """If the data does not, the page cache would serve a repeat but not the real job."""
        loaded_share = len(self._first_pass) / (self.length or 1)
        available = _read_bytes("/proc/meminfo", "MemAvailable:", default=math.inf)
        return (_count_paged_bytes() - self._paged_in) / loaded_share <= available


class Loaders:
    def __init__(self, may_repeat: bool) -> None:
        self._may_repeat = may_repeat
        self.all: list[Loader] = []

    def install(
        self, patches: Patches, is_traced: Callable[[], bool], on_fetch: Callable[[Loader], None]
    ) -> None:
        find = patches.guard(self._find)
        before_fetch = patches.guard(on_fetch)

        def wrap_next(original: Function) -> Function:
            def wrapper(iterator: Any) -> Any:
                if is_traced() or (loader := find(iterator)) is None:
                    return original(iterator)
                if loader.is_skipping and loader.stand_in is not None:
                    return _copy(loader.stand_in)
                if loader.current() is not iterator:
                    loader.current, loader.error = weakref.ref(iterator), None
                before_fetch(loader)
                return _fetch(loader, iterator, original)

            return wrapper

        def wrap_indices(original: Function) -> Function:
            def wrapper(iterator: Any) -> Any:
                indices = original(iterator)
                if (loader := find(iterator)) is None:
                    return indices
                if vars(iterator).get("_trainprof_pass") is not iterator._sampler_iter:
                    iterator._trainprof_pass, iterator._trainprof_drawn = iterator._sampler_iter, 0
                    loader.begin_pass()
                iterator._trainprof_drawn += 1
                return loader.choose_indices(iterator, indices)

            return wrapper

        patches.wrap(f"{LOADER_ITERATOR}.__next__", wrap_next)
        patches.wrap(f"{LOADER_ITERATOR}._next_index", wrap_indices)

    @contextlib.contextmanager
    def skipping(self) -> Iterator[None]:
        """Meanwhile, a loop that takes items from a loader gets copies of one batch."""
        for loader in self.all:
            loader.is_skipping = True
        try:
            yield
        finally:
            for loader in self.all:
                loader.is_skipping, loader.stand_in = False, None

    def _find(self, iterator: Any) -> Loader:
        """Many scripts make their loader anew for each pass, so it is known by what it holds."""
        loader: Loader | None = vars(iterator).get("_trainprof_loader")
        if loader is None:
            made = Loader(iterator, self._may_repeat)
            alike = (x for x in self.all if x.kind == made.kind)
            loader = next(
                (x for x in alike if x.dataset == made.dataset or x.current() is None), made
            )
            if loader is made:
                self.all.append(made)
            elif loader.dataset != made.dataset:
                loader.dataset, loader.length, loader.seen_length = made.dataset, made.length, None
            iterator._trainprof_loader = loader
        return loader


def _fetch(loader: Loader, iterator: Any, original: Function) -> Any:
    if loader.error is not None:
        raise loader.error
    if loader.was_cut and not loader.is_map_style and loader.count_remaining() == 0:
        if not getattr(iterator, "_persistent_workers", True):
            getattr(iterator, "_shutdown_workers", lambda: None)()  # as a real end does
        raise StopIteration
    try:
        batch = original(iterator)
    except StopIteration:
        loader.never_repeats |= not loader.was_cut
        if not loader.is_map_style and not loader.was_cut:
            # A stream may differ from pass to pass, so its length counts once it has come twice.
            length = iterator._num_yielded
            loader.length = length if length in (loader.length, loader.seen_length) else None
            loader.seen_length = length
        raise
    loader.delivered = iterator._num_yielded
    if loader.is_skipping and loader.can_skip:
        loader.stand_in = _copy(batch)
    return batch


def _copy(batch: Any) -> Any:
    """What wraps a loader may take entries out of the batch that it is given."""
    return copy.copy(batch) if isinstance(batch, (list, dict, UserDict)) else batch


def _measure_length(iterator: Any) -> int | None:
    """`len(loader)` would make torch warn later on, if an iterable data set gives more."""
    try:
        if iterator._dataset_kind == MAP_STYLE:
            return len(iterator._index_sampler)
        size = getattr(iterator._index_sampler, "batch_size", 1)
        batches = len(iterator._dataset) / size
        return int(math.floor(batches) if iterator._drop_last else math.ceil(batches))
    except Exception:
        return None


def _has_plain_sampler(iterator: Any) -> bool:
    sampler = iterator._index_sampler
    sampler = getattr(sampler, "batch_sampler", sampler)  # Accelerate wraps it.
    sampler = sampler.sampler if type(sampler).__name__ == "BatchSampler" else sampler
    is_plain = _PLAIN_SAMPLERS.fullmatch(type(sampler).__name__) is not None
    return is_plain and not getattr(sampler, "replacement", False)


def _count_samples(indices: Any) -> int:
    return len(indices) if isinstance(indices, list) else 1


def _count_paged_bytes() -> float:
    return _read_bytes("/proc/vmstat", "pgpgin", default=0)


def _read_bytes(file: str, name: str, default: float) -> float:
    """The file gives the figure in KiB."""
    with contextlib.suppress(OSError), open(file) as lines:
        return next((1024 * int(x.split()[1]) for x in lines if x.startswith(name)), default)
    return default
