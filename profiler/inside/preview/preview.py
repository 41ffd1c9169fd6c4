"""What a preview does once the window is over, one update at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..marks.loop import Loop
from ..outline.survey import Survey
from ..patches import Function
from ..settings import CaptureSettings
from .passes import Passes

_MOST_EPOCHS = 10  # that are cut short to get to work that comes every N epochs
_PATIENCE = 4  # iterations in which a new epoch must begin, after the last was ended
# Work that nothing can bring forward is waited for until twice the window's end. A lone process
# also waits this long, if that is a small part of the job.
_MOST_WAIT_NS = 30 * 10**9
_SMALL_PART_OF_JOB = 0.1
_MOST_ORDINARY = 20  # iterations that are timed once the periodic work has been seen


class Preview:
    def __init__(
        self, loop: Loop, survey: Survey, settings: CaptureSettings, finish: Callable[[], None]
    ) -> None:
        self.passes = Passes(loop, self._count_batches, settings.cuts_validation)
        self._loop = loop
        self._survey = survey
        self._finish = finish
        # Trials are compared with one another, so their length must not depend on their speed.
        self._may_wait_by_time = settings.tweaks is None
        self._first_traced = (settings.window_stop or math.inf) + 1
        window = (settings.window_stop or 0) - settings.window_start
        self._ordinary_iterations = max(0, min(_MOST_ORDINARY, window // 2))
        self._steps = self._seek()
        self._completed = 0
        self._window_ends: list[tuple[int, int]] = []  # (iterations, time) at two boundaries

    def on_boundary(self, completed: int) -> None:
        self._completed = completed
        self._window_ends[1:] = [(completed, self._loop.clock.now())]
        self.passes.trusts_reader = self._survey.trainer is not None
        self.passes.on_update()

    def advance(self) -> bool:
        """Take the next step, and say whether the preview is over."""
        return next(self._steps, True)

    def _seek(self) -> Iterator[bool]:
        """Yields once for each update that it lets pass."""
        traced_until = self._completed + 1
        yield False  # The iteration under way was traced, so nothing in it can be timed.
        while not self._survey.is_done:
            yield False
        began = self._completed
        yield from self._reach_periodic_work(traced_until)
        if self._completed > began:
            yield from self._time_ordinary_iterations()

    def _reach_periodic_work(self, traced_until: int) -> Iterator[bool]:
        last = self._choose_last_wait(traced_until)
        while self._completed <= last:
            yield False
        outline, trainer = self._survey.outline, self._survey.trainer
        if trainer is not None:
            self._loop.patches.wrap(trainer.end_of_training, self._wrap_end_of_training)
            by_steps = [each for each in outline.periodic if not each.in_epochs]
            rare = {x for each in by_steps if each.every >= self._completed for x in each.phases}
            if rare:
                trainer.ask_for_periodic_work(rare)
                yield False
                trainer.stop_asking()
        elif outline.epoch_iterations:  # The loop counts its steps, and no loader can end it.
            return
        yield from self._end_epochs()

    def _end_epochs(self) -> Iterator[bool]:
        passes, outline, trainer = self.passes, self._survey.outline, self._survey.trainer
        most = min(_MOST_EPOCHS, (outline.epochs or _MOST_EPOCHS + 1) - 1)
        dues = [each.due for each in outline.periodic if each.in_epochs and each.due]
        wanted = max([1, *(due for due in dues if due <= most)])
        # Epochs that ended by themselves may have been traced, or have held no validation.
        if passes.epochs == 2 or trainer is not None:
            wanted = max(wanted, min(passes.epochs, (outline.epochs or _MOST_EPOCHS + 1) - 1))
        while passes.epochs <= wanted:
            epoch = passes.epochs
            if not (trainer is not None and trainer.end_epoch()):
                if not passes.can_end_epoch:
                    return
                passes.ends_epoch = True
            self._loop.clock.journal.note("fact", name="ended_epoch", value=self._completed + 1)
            for _ in range(_PATIENCE):
                yield False
                if trainer is not None:
                    trainer.stop_asking()
                if passes.epochs > epoch:
                    break
            else:
                return
            yield False  # The new epoch's first iteration holds the start of its workers.

    def _time_ordinary_iterations(self) -> Iterator[bool]:
        """Work can change the pace for good, as when a save makes the allocator keep its memory."""
        last = self._completed + self._ordinary_iterations
        if last < (self._survey.outline.most_iterations or math.inf):
            self._loop.clock.journal.note("fact", name="ordinary_after", value=self._completed)
            while self._completed < last:
                yield False

    def _choose_last_wait(self, traced_until: int) -> int:
        """The latest iteration, within reach, that brings work for the first time."""
        outline, reach = self._survey.outline, 2 * traced_until
        (first, first_ns), (latest, latest_ns) = self._window_ends
        if self._may_wait_by_time and not self._loop.is_distributed and outline.most_iterations:
            by_time = latest + _MOST_WAIT_NS * (latest - first) / max(1, latest_ns - first_ns)
            reach = max(reach, int(min(by_time, _SMALL_PART_OF_JOB * outline.most_iterations)))
        dues = [outline.epoch_iterations or 0] if self._survey.trainer is None else []
        for each in outline.periodic:
            if each.due and not each.in_epochs and not each.only_prints:
                # A test that follows the counter's rise passes one iteration before it is due.
                is_traced = traced_until > self._first_traced and (
                    self._first_traced <= each.due - 1 <= traced_until
                )
                dues.append(each.due + round(each.every) * is_traced)
        return max((due for due in dues if due <= reach), default=0)

    def _count_batches(self, loader: Any) -> int | None:
        trainer = self._survey.trainer
        return trainer.count_batches(loader) if trainer else None

    def _wrap_end_of_training(self, original: Function) -> Function:
        """What a script does with its trained model is no part of a preview."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._finish()
            return original(*args, **kwargs)

        return wrapper
