"""Leads a rehearsal: what to skip at each turn, within the budget, and when it is over."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from .. import frames, protocol
from ..guard.files import changing_argument
from ..guard.kernel import messages
from ..marks.clock import PASS
from ..marks.loop import Loop
from . import frame_slots, watched
from .counters import ForLoop, Frames, Loops, Variables, has_compiled, is_script
from .failure import Failure
from .level import Effort, Level
from .loaders import Loader, Loaders
from .nest import Nest, list_lefts
from .script_clock import ScriptClock
from .settings import RehearsalSettings
from .side_passes import SidePasses
from .turns import Turn

# A rehearsal is worth this long, and this share of the job. Past that its skips grow quickly.
_EASY_SECONDS, _EASY_SHARE = 8.0, 0.05
_STRIDE = 0.12  # of the job so far: what one skip may stand for, with time to spare
_HURRY_SHARE = 0.6  # of the budget, after which only what is new is looked at
_PROBE_SECONDS = 0.1
_SIDE_STRIDE = 8
_LEAST_SIDE_SECONDS, _LEAST_SIDE_SECONDS_IN_WINDOW = 0.1, 1.0
_STOP = -1  # in place of a number of turns to skip


class Rehearsal:
    def __init__(
        self,
        loop: Loop,
        settings: RehearsalSettings,
        is_tracing: Callable[[], bool],
        finish: Callable[[], None],
    ) -> None:
        """`finish` ends the run, and does not return."""
        self._loop = loop
        self._settings = settings
        self._is_tracing = is_tracing
        self._finish = finish
        self._note = loop.clock.journal.note
        self._clock = ScriptClock()
        self._side_passes = SidePasses(loop.clock.now, self._on_side_turn)
        self._loaders = Loaders(self._before_fetch)
        self._sources = Variables(), self._loaders, self._clock
        self._loops = Loops()
        self._failure = Failure()
        self._nests: dict[object, Nest] = {}
        self._side_nests: dict[object, Nest] = {}
        self._nest: Nest | None = None
        self._side_nest: Nest | None = None
        self._began: float | None = None  # once the window and the trace are over
        self._iterations = self._epochs = 0.0  # of the real job
        self._first_cut_epoch: float | None = None
        self._has_cut_side_pass = False  # since the last update
        self._is_busy = self._is_over = False

    @property
    def is_steady(self) -> bool:
        """Whether the latest iterations show the loop's real pace, and no queue is draining."""
        return self._nest is None or self._nest.levels[0].is_steady

    def install(self) -> None:
        patches = self._loop.patches
        self._loaders.install(patches, self._loop.is_traced)
        self._failure.install(patches)
        # With a watched number in it, a checkpoint could not be loaded with `weights_only`.
        patches.wrap("torch.serialization:save", changing_argument(0, "obj", watched.unwatch))
        patches.when_imported("yaml", _teach_yaml)

    def begin(self) -> None:
        self._began = time.monotonic()
        if not frame_slots.is_supported():
            self._note("unseen", reason="python")
            self._end(ended=0)
        self._clock.install(self._loop.patches, _list_running())

    def on_call(self, code_with_stack: Callable[[int], int], site: int) -> int:
        """A marked call is about to be made. It returns the code of the site with its stack."""
        clock, call = self._loop.clock, code_with_stack(site)
        if clock.level < PASS and (kind := clock.kinds.get(site)) == protocol.FORWARD:
            self._side_passes.on_forward(call, self._loop.torch.is_grad_enabled())
        elif clock.level < PASS and kind == protocol.BACKWARD:
            self._side_passes.on_training()
        return call

    def on_update(self) -> None:
        if not frame_slots.is_supported():
            return
        with self._working():
            self._side_passes.on_training()
            self._leave_side_pass()
            self._has_cut_side_pass = False
            if self._nest is None:
                self._clock.start()
                if sys.platform == "linux":
                    messages.tell(messages.TRAINS)
            self._turn_training(_list_running())
            self._iterations += 1

    def on_end(self) -> None:
        """The process is ending."""
        if self._is_over or self._nest is None:
            return
        self._is_over = True
        self._leave_side_pass()
        if (failure := self._failure.describe(self._loop.clock.journal)) is not None:
            self._note_failure(failure, self._nest)
            self._note_rest(self._nest, ended=0, is_under_way=True)
        for nest in self._nests.values():
            for level in nest.levels:
                if failure is None:
                    self._make_up_for_early_stop(nest, level)
                level.settle()
        self._note("rehearsed", reached_end=failure is None, iterations=self._iterations)

    def _turn_training(self, running: Frames) -> None:
        loops = self._loops.follow(running)
        nest, earlier = self._find_nest(self._nests, loops, running), self._nest
        self._nest = nest
        values, ended = nest.read(running)
        ended = min(ended, len(nest.levels) - 1)
        has_left = earlier not in (None, nest) and not (earlier and _is_running(earlier.loops))
        if ended or has_left:
            self._epochs += 1
            self._note(
                "pass", time_ns=self._loop.clock.now(), levels=ended, has_loader=bool(nest.loaders)
            )
        for level in nest.levels[1:ended]:
            self._make_up_for_early_stop(nest, level)
        now = self._describe_now(nest, values)
        nest.end_turns(now, ended)
        for loader in nest.loaders:
            loader.has_trained = True
        level, skip = nest.levels[ended], None
        if self._began is not None:
            turns = self._agree(
                lambda: self._with_device(level, now, lambda: self._decide(nest, level, now))
            )
            if turns == _STOP:
                nest.begin_turns(now, ended, has_skipped=False)
                self._end(ended)
            if turns:
                skip = nest.skip(level, turns, now, running, self._loop.is_distributed)
        if skip is not None:
            self._note_cut()
            now.iterations = self._iterations = self._iterations + skip.iterations
            now.epochs = self._epochs = self._epochs + skip.epochs
            now.start_ns, now.ready = self._loop.clock.now(), _count_ready(nest)
        nest.begin_turns(now, ended, has_skipped=skip is not None)
        watched.is_paused = self._began is not None and not now.is_watched
        if self._began is not None:
            nest.watch(running, now.values)

    def _decide(self, nest: Nest, level: Level, now: Turn) -> int:
        settings, spent = self._settings, time.monotonic() - (self._began or 0)
        is_outermost = level.inner is not None or not (
            nest.loops[1:] or any(each.length for each in nest.loaders)
        )
        if spent > settings.budget_seconds:
            return _STOP
        if settings.is_brief and is_outermost and level.has_seen_all(now):
            return _STOP
        if not now.is_watched or any(
            each.iterator and each.iterator.is_busy for each in nest.loops
        ):
            return 0
        job = now.values[self._clock]
        pressure = spent / min(settings.budget_seconds / 2, _EASY_SECONDS + _EASY_SHARE * job)
        if settings.is_brief or spent > _HURRY_SHARE * settings.budget_seconds:
            pressure = math.inf
        effort = Effort(_STRIDE * max(1, pressure) ** 3 * job, pressure, _PROBE_SECONDS)
        start, stop = settings.whole_span or (0, 0)
        if self._iterations < stop:
            if level.inner is not None:
                return 0
            turns = level.plan(effort._replace(lands_on_all=True), now)
            return max(0, min(turns, int(start - self._iterations)))
        if level.inner is None and not settings.cuts_passes and self._epochs:
            return 0
        return level.plan(effort, now)

    def _with_device(self, level: Level, now: Turn, plan: Callable[[], int]) -> int:
        """The host may be far ahead of its device, so a skip is planned again once that is done."""
        if (turns := plan()) <= 0 or self._loop.device_timer is None:
            return turns
        began = time.perf_counter_ns()
        self._loop.torch.cuda.synchronize()
        seconds = (time.perf_counter_ns() - began) / 1e9
        level.add_wait(seconds)
        self._clock.own_seconds -= seconds
        now.values[self._clock] += seconds
        return plan()

    def _agree(self, decide: Callable[[], int]) -> int:
        """Ranks must all skip alike, so the first decides for them."""
        if not self._loop.is_distributed:
            return decide()
        distributed = self._loop.torch.distributed
        store = distributed.distributed_c10d._get_default_store()
        key = f"trainprof/{self._loop.counter.count}"
        if distributed.get_rank() == 0:
            store.set(key, str(turns := decide()))
            return turns
        return int(store.get(key))

    def _before_fetch(self, loader: Loader) -> None:
        if not self._is_busy and self._loop.may_mark():
            self._side_passes.on_fetch(loader)

    def _on_side_turn(self, mark: object, number: int, seconds: float) -> None:
        by_count = self._loop.is_distributed
        least = _LEAST_SIDE_SECONDS_IN_WINDOW if self._began is None else _LEAST_SIDE_SECONDS
        if number == 1:
            self._leave_side_pass()
        if self._nest is None or self._is_busy or (seconds < least and not by_count):
            return
        start, stop = self._settings.whole_span or (0, 0)
        if start <= self._iterations < stop:
            if by_count or seconds < self._settings.budget_seconds / 4:
                return
        elif self._iterations >= stop and not self._settings.cuts_side_passes:
            return
        with self._working():
            running = _list_running()
            loops = self._loops.follow(running)
            busy = [x.iterator for x in loops if x.iterator and x.iterator.is_busy]
        take_turn = self._loop.patches.guard(lambda: self._turn_side(mark, seconds))
        if busy:  # An iterator cannot be moved from within itself.
            busy[-1].before_next = take_turn
        else:
            take_turn()

    def _turn_side(self, mark: object, seconds: float) -> None:
        with self._working():
            running, by_count = _list_running(), self._loop.is_distributed
            loops = self._loops.follow(running)
            nest = self._find_nest(self._side_nests, loops, running, mark)
            if nest is not self._side_nest:
                self._leave_side_pass()
            self._side_nest, [level], skip = nest, nest.levels, None
            values, ended = nest.read(running)
            now = self._describe_now(nest, values)
            now.is_watched = True
            now.is_fair |= by_count
            nest.end_turns(now, ended)
            reach = math.inf if by_count or self._settings.is_brief else _SIDE_STRIDE * seconds
            reach *= _SIDE_STRIDE if level.has_skipped else 1
            effort = Effort(reach, 1 + (self._began is not None), _PROBE_SECONDS, by_count=by_count)
            is_driven = any(counter.drives for counter in level.find_pace().steps)
            plan = partial(level.plan, effort, now)
            if is_driven and (turns := self._with_device(level, now, plan)):
                skip = nest.skip(level, turns, now, running, by_count)
                now.start_ns, now.ready = self._loop.clock.now(), _count_ready(nest)
            if skip is not None:
                self._note_cut()
                self._has_cut_side_pass = True
            nest.begin_turns(now, 0, has_skipped=skip is not None)
            nest.watch(running, now.values)
        if (
            not by_count
            and self._began
            and time.monotonic() > self._began + self._settings.budget_seconds
        ):
            self._end(ended=0)

    def _leave_side_pass(self) -> None:
        if self._side_nest is not None:
            [level], self._side_nest = self._side_nest.levels, None
            level.settle()
            level.turn = None

    def _find_nest(
        self,
        nests: dict[object, Nest],
        loops: tuple[ForLoop, ...],
        running: Frames,
        mark: object = None,
    ) -> Nest:
        key = (*loops, mark) if loops else (*running, mark)
        if key not in nests:
            nests[key] = Nest(loops, nests is self._nests, self._sources, self._note)
        return nests[key]

    def _describe_now(self, nest: Nest, values: dict[Any, float]) -> Turn:
        start, stop = self._settings.whole_span or (0, 0)
        return Turn(
            start_ns=self._loop.clock.now(),
            values=values,
            lefts=list_lefts(values),
            iterations=self._iterations,
            epochs=self._epochs,
            ready=_count_ready(nest),
            graphs=has_compiled(),
            is_fair=not self._is_tracing(),
            is_watched=self._began is not None and not start <= self._iterations < stop,
        )

    def _note_cut(self) -> None:
        if self._first_cut_epoch is None:
            self._first_cut_epoch = self._epochs

    def _make_up_for_early_stop(self, nest: Nest, level: Level) -> None:
        """A rehearsal's metrics mean nothing, so a stop for their sake is not the job's end."""
        turn, inner = level.turn, level.inner
        if self._first_cut_epoch is None or turn is None or level.has_met_limit(turn.values):
            return
        if inner is None:
            if nest.levels[1].count or not level.is_at_period():
                return
        elif level.count < 2 and inner.turn and inner.has_met_limit(inner.turn.values):
            return
        left, is_exact = level.count_turns_left(turn, by_loader=False) or (0, False)
        if left:
            skip = level.note_skip(left, turn)
            self._iterations += skip.iterations
            self._epochs += skip.epochs
            self._note("unseen", reason="stopped" if is_exact else "stopped-open", turns=left)

    def _end(self, ended: int) -> None:
        self._is_over = True
        self._leave_side_pass()
        if self._nest is not None:
            self._note_rest(self._nest, ended, is_under_way=False)
        self._note("rehearsed", reached_end=False, iterations=self._iterations)
        self._finish()

    def _note_rest(self, nest: Nest, ended: int, is_under_way: bool) -> None:
        """What the loops that are running have left, as far as that is known."""
        for number, level in list(enumerate(nest.levels))[ended:]:
            if level.turn is not None and level.turns:
                left = level.count_turns_left(level.turn, by_loader=True) or (0, False)
                if turns := left[0] + (number == ended and not is_under_way):
                    level.note_skip(turns, level.turn, is_rest=True)

    def _note_failure(self, failure: dict[str, object], nest: Nest) -> None:
        top = next((level for level in nest.levels[::-1] if level.count), nest.levels[0])
        left = top.turn and top.count_turns_left(top.turn, by_loader=False)
        is_first_cut_pass = self._first_cut_epoch == self._epochs and bool(
            nest.loaders or self._epochs
        )
        self._note(
            "failure",
            **failure,
            time_ns=self._loop.clock.now(),
            iterations=self._iterations,
            epochs=self._epochs,
            seconds=self._clock.read({}),
            follows_cut=self._first_cut_epoch is not None,
            follows_watching=self._began is not None,
            follows_side_cut=self._has_cut_side_pass,
            is_first_chance=is_first_cut_pass or not (left and left[0]),
        )

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        clock, began = self._loop.clock, time.perf_counter_ns()
        self._is_busy = True
        try:
            with clock.overhead():
                yield
        finally:
            self._is_busy = False
            self._clock.own_seconds += (time.perf_counter_ns() - began) / 1e9


def _list_running() -> Frames:
    scripts = [frame for frame in frames.walk(sys._getframe()) if is_script(frame)]
    return {frame.f_code: frame for frame in scripts[::-1]}


def _is_running(loops: tuple[ForLoop, ...]) -> bool:
    return bool(loops) and loops[-1].iterator is not None


def _count_ready(nest: Nest) -> int:
    return sum(loader.count_ready() for loader in nest.loaders)


def _teach_yaml(yaml: ModuleType) -> None:
    """It picks a representer by the exact type."""
    for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        for kind in (watched.WatchedInt, watched.WatchedFloat, watched.Remainder):
            representer.add_representer(kind, lambda dumper, x: dumper.represent_data(x.real))
