"""Leads a rehearsal: what to skip at each update, within the budget, and when it is over."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from functools import partial

from .. import protocol
from ..fork_server import list_imported
from ..guard.kernel import messages
from ..marks.clock import PASS
from ..marks.loop import Loop
from ..trials.jumps import Jumps
from ..trials.proof_recorder import ProofRecorder
from ..trials.seeds import Seeds, mute_dropout
from . import endings, frame_slots, watched
from .counters import Frames, list_running
from .for_loops import LoopIterator
from .level import Level
from .nest import Nest
from .plain_numbers import keep_numbers_plain
from .planning import Policy, has_seen_every_kind, plan_skip
from .progress import Progress
from .settings import RehearsalSettings
from .side_passes import SidePasses
from .turns import Turn

# A rehearsal is worth this long, and this share of the job. Past that its skips grow quickly.
_WORTH_SECONDS, _WORTH_SHARE = 8.0, 0.05
_SKIP_SHARE = 0.12  # of the job so far: what one skip may stand for, without pressure
_HURRY_SHARE = 0.6  # of the budget, after which only new kinds of turn are landed on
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
        self._finish = finish
        self._progress = Progress(loop, settings, is_tracing)
        self._side_passes = SidePasses(self._progress, partial(self._end, ended=0))
        self._failure = endings.FailureWatcher()
        self._mutes_dropout = settings.mutes_dropout
        self._jumps = settings.trial and Jumps(settings.trial)
        self._seeds = settings.trial and Seeds(self._progress)
        self.recorder = settings.trial and ProofRecorder(self._progress)
        self._nest: Nest | None = None  # around the latest update
        self._is_over = False

    @property
    def is_steady(self) -> bool:
        """Whether the latest iterations show the loop's real speed, and no queue is draining."""
        return self._nest is None or len(self._nest.levels[0].list_steady_turns()) > 1

    def is_near_end_of_pass(self, turns: int) -> bool:
        counters = (*self._nest.loops[-1:], *self._nest.loaders) if self._nest else ()
        return any((left := x.count_remaining()) is not None and left < turns for x in counters)

    def list_iterators(self) -> list[LoopIterator]:
        """Of the loops around the latest update, if no loader feeds them."""
        loops = self._nest.loops if self._nest and not self._nest.loaders else ()
        return [each.iterator for each in loops if each.iterator]

    def install(self) -> None:
        patches = self._loop.patches
        self._progress.loaders.install(patches, self._loop.is_traced, self._side_passes.on_fetch)
        self._failure.install(patches)
        keep_numbers_plain(patches)
        if self._seeds and self.recorder:
            self._seeds.install()
            self.recorder.install()
        if self._mutes_dropout:
            mute_dropout(patches)

    def begin(self) -> None:
        """The window and the trace are over."""
        self._progress.began = time.monotonic()
        if not frame_slots.is_supported():
            self._progress.note("unseen", reason="python")
            self._end(ended=0)
        if not self._progress.is_uncut:
            self._progress.clock.install(self._loop.patches, list_running())

    def on_call(self, code_with_stack: Callable[[int], int], site: int) -> int:
        """A marked call is about to be made. It returns the code of the site with its stack."""
        clock, call = self._loop.clock, code_with_stack(site)
        kind = clock.kinds.get(site) if clock.level < PASS else None
        if kind == protocol.FORWARD:
            has_gradients = self._loop.torch.is_grad_enabled()
            self._side_passes.on_forward(call, has_gradients)
            if self._seeds and not has_gradients:
                self._seeds.on_side_forward()
        elif kind in (protocol.BACKWARD, protocol.GRAPH):
            self._side_passes.on_training()
        return call

    def on_update(self) -> None:
        if not frame_slots.is_supported():
            return
        with self._progress.working() as running:
            self._side_passes.on_training()
            if self._nest is None:
                self._progress.clock.start()
                if self._progress.settings.is_brief:
                    self._progress.note("fact", name="libraries", value=list_imported())
                if sys.platform == "linux":
                    messages.tell(messages.TRAINS)
            nest = self._take_turn(running)
            self._progress.iterations += 1
        if self._seeds:
            self._seeds.on_update([each.iterator for each in nest.loops])

    def on_end(self) -> None:
        """The process is ending."""
        if self.recorder and self._jumps:
            self.recorder.write(self._jumps.made)
        if self._is_over or self._nest is None:
            return
        self._is_over, progress = True, self._progress
        self._side_passes.leave()
        if (failure := self._failure.describe(self._loop.clock.journal)) is not None:
            progress.note(
                "failure",
                **failure,
                time_ns=self._loop.clock.now(),
                iterations=progress.iterations,
                epochs=progress.epochs,
                seconds=progress.clock.read({}),
                follows_cut=progress.first_cut_epoch is not None,
                follows_watching=progress.began is not None,
                follows_side_cut=self._side_passes.has_cut,
                is_first_chance=endings.is_first_chance(progress, self._nest),
            )
            endings.note_rest(progress, self._nest, ended=0, is_mid_turn=True)
        for nest in progress.nests.values():
            for level in nest.levels:
                if failure is None and level.trains:
                    endings.make_up_for_early_stop(progress, nest, level)
                level.end_stretch()
        progress.note("rehearsed", reached_end=failure is None, iterations=progress.iterations)

    def _take_turn(self, running: Frames) -> Nest:
        """End the turn that led up to this update, skip if it is time to, and begin the next."""
        progress, earlier = self._progress, self._nest
        nest = self._nest = progress.find_nest(progress.loops.follow(running), running)
        values, ended = nest.read(running)
        ended = min(ended, len(nest.levels) - 1)
        if ended or (earlier is not None and earlier is not nest and not earlier.is_running):
            progress.epochs += 1
            time_ns = self._loop.clock.now()
            progress.note("pass", time_ns=time_ns, levels=ended, has_loader=bool(nest.loaders))
        for level in nest.levels[1:ended]:
            endings.make_up_for_early_stop(progress, nest, level)
        now, level, turns = progress.make_turn(nest, values), nest.levels[ended], 0
        nest.end_turns(now, ended)
        for loader in nest.loaders:
            loader.has_trained = True
        if self.recorder:
            self.recorder.on_update(now.iterations, now.epochs)
        if progress.began is not None:
            decide = partial(self._decide, nest, level, now)
            turns = self._agree(partial(progress.plan_with_device, level, now, decide))
        start, is_exact = now.iterations, bool(self._jumps and self._jumps.is_following)
        has_skipped = progress.skip(nest, level, max(0, turns), now, running, is_exact)
        if has_skipped and self._jumps:
            self._jumps.add(start, now.iterations)
        nest.begin_turns(now, ended, has_skipped)
        if turns == _STOP:
            self._end(ended)
        if progress.began is not None and not progress.is_uncut:
            watched.is_paused = not now.is_watched
            nest.watch(running, now.values)
        return nest

    def _decide(self, nest: Nest, level: Level, now: Turn) -> int:
        """The number of turns to skip, or `_STOP`."""
        progress, settings, jumps = self._progress, self._progress.settings, self._jumps
        if progress.spent_seconds > settings.budget_seconds or (jumps and jumps.is_at_stop(now)):
            return _STOP
        if progress.is_uncut:
            return 0
        if jumps and (turns := jumps.follow(level, now)) is not None:
            return turns
        has_passes = bool(nest.loops[1:] or any(each.length for each in nest.loaders))
        is_outermost = level.inner is not None or not has_passes
        if settings.is_brief and is_outermost and has_seen_every_kind(level, now):
            return _STOP
        if not now.is_watched or any(x in now.values and x.is_fetching for x in nest.loops):
            return 0
        policy = self._choose_policy(job_seconds=now.values[progress.clock])
        if settings.uncut_span is not None and not progress.is_past_uncut_span:
            if level.inner is not None:
                return 0
            turns = plan_skip(level, policy._replace(lands_on_rare_work=True), now)
            return max(0, min(turns, int(settings.uncut_span[0] - progress.iterations)))
        if level.inner is None and not settings.cuts_passes and progress.epochs:
            return 0
        return plan_skip(level, policy, now)

    def _choose_policy(self, job_seconds: float) -> Policy:
        settings, spent = self._progress.settings, self._progress.spent_seconds
        if settings.is_brief or spent > _HURRY_SHARE * settings.budget_seconds:
            pressure = math.inf
        elif settings.trial and settings.trial.unhurried_seconds:
            pressure = spent / settings.trial.unhurried_seconds
        else:
            worth = _WORTH_SECONDS + _WORTH_SHARE * job_seconds
            pressure = spent / min(settings.budget_seconds / 2, worth)
        return Policy(_SKIP_SHARE * max(1, pressure) ** 3 * job_seconds, pressure)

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

    def _end(self, ended: int) -> None:
        self._is_over = True
        self._side_passes.leave()
        if self._nest is not None:
            endings.note_rest(self._progress, self._nest, ended, is_mid_turn=False)
        self._progress.note("rehearsed", reached_end=False, iterations=self._progress.iterations)
        self._finish()
