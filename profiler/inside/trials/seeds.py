"""Keeps randomness from telling two trials apart.

Each iteration and each batch gets its own seed. A change such as more loader workers or a rarer
validation then leaves all other draws as they were.
"""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import frames
from ..guard.arguments import changing_argument
from ..patches import Function, Patches
from ..rehearsal.loaders import LOADER_ITERATOR
from ..rehearsal.progress import Progress

_FETCHERS = ("_MapDatasetFetcher", "_IterableDatasetFetcher")
_TRAINING, _ORDER, _BATCH = range(3)  # what a seed is for
# A rollout that goes on until a draw succeeds must not meet the same draw for ever.
_MOST_REWINDS = 2
_MUTED_RATE = 1e-12  # 0 would skip dropout's work, and so change the time.


def mute_dropout(patches: Patches) -> None:
    """Let dropout do its work but drop nothing, on both sides of a proof.

    Its masks depend on a batch's shape. Without this, less padding could not be told from a model
    that depends on its padding.
    """

    def mute(rate: float | None) -> float:
        return 0.0 if rate == 0 else _MUTED_RATE

    # Only `dropout` drops by default.
    patches.wrap("torch.nn.functional:dropout", changing_argument(1, "p", mute, is_forced=True))
    attention = "torch.nn.functional:scaled_dot_product_attention"
    patches.wrap(attention, changing_argument(4, "dropout_p", mute))


class SeededIndices(list[Any]):
    """A batch's indices, which take its seed along to whichever worker loads it."""

    key: tuple[int, ...]


class Seeds:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._loop = progress.loop
        self._torch = progress.loop.torch
        self._own_seed: int | None = None
        self._side_forwards = self._rewinds = 0

    def install(self) -> None:
        patches = self._loop.patches
        patches.wrap(f"{LOADER_ITERATOR}.__init__", self._wrap_open)
        patches.wrap(f"{LOADER_ITERATOR}._next_index", self._wrap_indices)
        for fetcher in _FETCHERS:
            patches.wrap(f"torch.utils.data._utils.fetch:{fetcher}.fetch", self._wrap_fetch)
        self._loop.after_pass = patches.guard(self._rewind_after_pass)

    def on_update(self, loops: list[Any]) -> None:
        """Seed now, and again when any of the loops goes on, to undo the draws in between."""
        self._side_forwards = self._rewinds = 0
        self._seed_training()
        for iterator in filter(None, loops):
            iterator.before_next = self._loop.patches.guard(self._seed_training)

    def on_side_forward(self) -> None:
        self._side_forwards += 1
        if not self._progress.iterations:
            self._rewind_at_return()

    def _rewind_at_return(self) -> None:
        """After a validation ahead of training, put the generators back as it found them."""
        callers = frames.walk(sys._getframe())
        caller = next((x for x in callers if frames.is_user_file(x.f_code.co_filename)), None)
        if caller is not None and caller.f_trace is None and caller.f_code.co_name != "<module>":
            restore, progress = self._save_states(), self._progress
            frames.call_on_return(caller, lambda: None if progress.iterations else restore())

    def _save_states(self) -> Callable[[], None]:
        python_state, torch_state = random.getstate(), self._torch.get_rng_state()
        numpy = sys.modules.get("numpy.random")
        numpy_state = numpy and numpy.get_state()

        def restore() -> None:
            random.setstate(python_state)
            self._torch.set_rng_state(torch_state)
            if numpy:
                numpy.set_state(numpy_state)

        return restore

    def _rewind_after_pass(self) -> None:
        if self._side_forwards > 1 and self._rewinds < _MOST_REWINDS:
            self._rewinds += 1
            self._seed_training()
        self._side_forwards = 0

    def _seed_training(self) -> None:
        started_ns, cuda = self._loop.clock.now(), self._torch.cuda
        key = self._make_key(_TRAINING, round(self._progress.iterations))
        self._seed(key)
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            cuda.manual_seed_all(hash(key))
        self._loop.clock.discount(started_ns)

    def _make_key(self, *numbers: int) -> tuple[int, ...]:
        """Ranks whose own seeds differ keep differing, and those that share one keep agreeing."""
        if self._own_seed is None:
            self._own_seed = self._torch.initial_seed()
        return self._own_seed, *numbers

    def _seed(self, key: tuple[int, ...]) -> None:
        self._torch.default_generator.manual_seed(hash(key))
        random.seed(shared := hash(key[1:]) % 2**32)
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed(shared)

    def _call_isolated(self, key: tuple[int, ...] | None, function: Function, *args: Any) -> Any:
        """Call it with this seed, and without using up any of the script's random numbers."""
        if threading.current_thread() is not threading.main_thread():
            return function(*args)  # Restoring would undo what training draws meanwhile.
        clock = self._loop.clock
        is_timed, started_ns = clock.thread is not None, clock.now()
        restore = self._save_states()
        if key is not None:
            self._seed(key)
        if is_timed:
            clock.discount(started_ns)
        try:
            return function(*args)
        finally:
            started_ns = clock.now()
            restore()
            if is_timed:
                clock.discount(started_ns)

    def _wrap_open(self, original: Function) -> Function:
        """A new iterator draws a seed for its workers, and one that is kept does not."""

        def wrapper(iterator: Any, loader: Any) -> None:
            state = None if loader.generator is None else loader.generator.get_state()
            self._call_isolated(None, original, iterator, loader)
            if state is not None:
                loader.generator.set_state(state)

        return wrapper

    def _wrap_indices(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            if vars(iterator).get("_trainprof_pass") is not iterator._sampler_iter:
                place = round(self._progress.iterations), 0
            else:
                place = iterator._trainprof_opened, iterator._trainprof_drawn
            iterator._trainprof_opened = place[0]
            indices = self._call_isolated(self._make_key(_ORDER, *place), original, iterator)
            if type(indices) is list:
                indices = SeededIndices(indices)
                indices.key = self._make_key(_BATCH, *place)
            return indices

        return wrapper

    def _wrap_fetch(self, original: Function) -> Function:
        def wrapper(fetcher: Any, indices: Any) -> Any:
            if type(indices) is not SeededIndices:
                return original(fetcher, indices)
            return self._call_isolated(indices.key, original, fetcher, list(indices))

        return wrapper
