"""Races the changes against the baseline, then measures the winners together, within a budget.

Changes that go well together run as one, and are split only if that fails. The doubtful ones come
last, on top of what the others won, since that is where they would have to help.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...analysis.schema import Ratio
from ...changes.patches import is_sound
from ..comparison.statistics import LEAST_EFFECT, judge_speedup
from .candidates import Candidate, list_heirs
from .measurement import Measurement
from .variants import BASELINE, Variant, combine

MOST_ROUNDS = 5
LEAST_PAIRS, MOST_PAIRS = 3, 8  # of the final measurement
_USUAL_PAIRS = 5
_NARROW = 1.3  # the high end of an interval over its low end
_MARGIN = 1.1  # on the estimate of a run's length
_HANG_FACTOR, _HANG_SECONDS = 3, 30.0
_CLEAR_LEAD = 1.1
_NO_TIME = "The budget ran out."


class TrialFailedError(Exception):
    """The message says why, in a sentence."""


class Runner(Protocol):
    def run(self, change: Variant, limit_seconds: float, attempt: int | None) -> Measurement:
        """Run the command once. `attempt` numbers a final measurement, and is None before."""


@dataclass(frozen=True)
class Budget:
    deadline: float
    now: Callable[[], float] = time.monotonic

    @property
    def left(self) -> float:
        return self.deadline - self.now()


class _OutOfRunsError(Exception):
    """The message says why no further run can be made."""


class Search:
    def __init__(
        self,
        runner: Runner,
        changes: Sequence[Variant],
        budget: Budget,
        run_seconds: float,
        keep_changed: bool = False,
    ) -> None:
        """`run_seconds` is what a run of the baseline is expected to take."""
        self.candidates = [Candidate(change) for change in changes]
        self.final: Candidate | None = None
        self.attempts = 0  # at a final measurement
        self.cut_short: str | None = None  # why the search did not come to its own end
        self.was_interrupted = False
        self._runner = runner
        self._base = BASELINE
        self._is_later = False
        self._is_unproved = False  # The final measurement is of one that the race left unclear.
        self._budget = budget
        self._run_seconds = run_seconds
        self._keep_changed = keep_changed
        for each in self.candidates:
            if each.change.skip_reason:
                each.close("skipped", each.change.skip_reason)

    @property
    def kept(self) -> list[Candidate]:
        """The best first."""
        winners = [each for each in self.candidates if each.outcome == "kept"]
        return sorted(winners, key=lambda each: (each.base is not BASELINE, -each.speedup))

    @property
    def claimed(self) -> list[Candidate]:
        """Those in the total, which is of what the patch and the command do if they do anything."""
        kept = self.kept
        return [each for each in kept if not each.whole.tweaks] or kept

    def run(self) -> None:
        try:
            self._race()
            self._close_race(_NO_TIME)
            self._build_on_winners()
            self._race()
            self._close_race(_NO_TIME)
            self._promote_the_likeliest()
            self._confirm()
        except (KeyboardInterrupt, _OutOfRunsError) as error:
            self.was_interrupted = isinstance(error, KeyboardInterrupt)
            self.cut_short = "Tuning was interrupted." if self.was_interrupted else str(error)
            self._close_race(self.cut_short)
            self._is_later = True
            self._close_race(self.cut_short)
            self._settle_for_what_ran()

    def _build_on_winners(self) -> None:
        self._base, self._is_later = combine([each.change for each in self.claimed]), True
        for each in self._open:
            each.base = self._base
            if not is_sound(self._base.edit + each.change.edit):
                each.close("outdone", "A change that won sets the same thing.")

    def _race(self) -> None:
        for number in itertools.count():
            entered = self._fit_round(number)
            if not entered or self._has_lone_leader():
                return
            # The baseline runs in the middle, nearest to all, and the order turns each round.
            order: list[Candidate | None] = [*entered]
            order.insert(len(order) // 2, None)
            self._run_round(order[::-1] if number % 2 else order, attempt=None)
            for each in self._open:
                each.review(self._keep_changed, is_last_chance=False)
            for each in entered:
                if heirs := list_heirs(each):
                    place = self.candidates.index(each)
                    self.candidates[place : place + 1] = [Candidate(x, each.base) for x in heirs]

    def _has_lone_leader(self) -> bool:
        """An experiment must be proved by fresh runs anyway, so more of the race would be waste."""
        if self.kept or len(self._open) != 1:
            return False
        [last] = self._open
        is_ahead = last.speedup >= _CLEAR_LEAD and not last.has_changed_losses
        return last.change.is_experiment and is_ahead and self._can_confirm(last)

    def _can_confirm(self, candidate: Candidate) -> bool:
        pair_seconds = self._run_seconds + self._expect(candidate)
        return _MARGIN * LEAST_PAIRS * pair_seconds <= self._budget.left

    def _run_round(self, order: list[Candidate | None], attempt: int | None) -> None:
        """None stands for the baseline. Runs count only with a baseline beside them."""
        baseline: Measurement | None = None
        done: list[tuple[Candidate, Measurement]] = []
        try:
            for each in order:
                if each is None:
                    if any(other and other.outcome is None for other in order):
                        baseline = self._run_baseline(attempt)
                    continue
                try:
                    done.append((each, self._run(each.whole, attempt)))
                except TrialFailedError as error:
                    each.close("failed", str(error))
        finally:
            if baseline is not None:
                for each, run in done:
                    each.runs.append(run)
                    each.baseline.append(baseline)

    def _run_baseline(self, attempt: int | None) -> Measurement:
        try:
            run = self._run(self._base if attempt is None else BASELINE, attempt)
        except TrialFailedError as error:
            raise _OutOfRunsError(f"The unchanged command failed this time. {error}") from error
        if attempt is not None or self._base is BASELINE:
            self._run_seconds = run.wall_seconds
        return run

    def _run(self, change: Variant, attempt: int | None) -> Measurement:
        patience = _HANG_FACTOR * self._run_seconds + _HANG_SECONDS + change.warm_up_seconds
        left = self._budget.left
        try:
            if left > 0:
                return self._runner.run(change, min(patience, left), attempt)
        except TrialFailedError:
            if self._budget.left > 0:
                raise
        raise _OutOfRunsError(_NO_TIME)

    @property
    def _open(self) -> list[Candidate]:
        undecided = [each for each in self.candidates if each.outcome is None]
        return [each for each in undecided if self._is_later or not each.change.is_later]

    def _fit_round(self, number: int) -> list[Candidate]:
        """The open candidates that there is time for, with some left to confirm the winners."""
        entered = sorted(
            (x for x in self._open if len(x.runs) < MOST_ROUNDS),
            key=lambda each: (len(each.runs), -each.speedup),
        )
        hopeful = [each for each in (*self.kept, *entered) if each.speedup > 1 + LEAST_EFFECT]
        pair = self._run_seconds + min(map(self._expect, hopeful)) if hopeful else 0
        spare = (
            self._budget.left / _MARGIN
            - (LEAST_PAIRS if self.kept else min(number, LEAST_PAIRS)) * pair
        )
        while entered and self._run_seconds + sum(map(self._expect, entered)) > spare:
            entered.pop()
        return [each for each in self._open if each in entered]

    def _expect(self, candidate: Candidate) -> float:
        if not candidate.runs:
            return self._run_seconds
        # The first run may have filled a cache, as torch.compile's does.
        return min(run.wall_seconds for run in candidate.runs[-2:])

    def _close_race(self, reason: str) -> None:
        for each in self._open:
            each.review(self._keep_changed, is_last_chance=True)
        for each in self._open:
            why = "Noise could explain it." if len(each.runs) == MOST_ROUNDS else reason
            each.close("unclear" if each.runs else "skipped", why)
        for place, each in enumerate(kept := self.kept):
            rivals = [x for x in kept[:place] if x.outcome == "kept" and x.is_rival_of(each)]
            if rivals:
                each.close("outdone", f"{rivals[0].change.id} sets the same thing, and is faster.")

    def _promote_the_likeliest(self) -> None:
        """With no winner to confirm, the time that was saved for that goes to deciding one."""
        unclear = [
            each
            for each in self.candidates
            if each.outcome == "unclear" and each.speedup >= each.least_speedup
        ]
        best = max(unclear, key=lambda each: each.speedup, default=None)
        if best is not None and not self.kept and self._can_confirm(best):
            best.close("kept")
            self._is_unproved = True

    def _confirm(self) -> None:
        """Fresh runs measure the winners, whose own were picked for looking good."""
        while kept := self.claimed:
            self.attempts += 1
            self.final = final = Candidate(combine([each.change for each in kept]), is_final=True)
            while final.outcome is None and self._wants_pair(final):
                self._run_round(
                    [final, None] if len(final.runs) % 2 else [None, final], self.attempts
                )
            if self._accept(final):
                return

    def _wants_pair(self, final: Candidate) -> bool:
        pairs = len(final.runs)
        if pairs >= LEAST_PAIRS and (gain := final.gain):
            is_clear = judge_speedup(gain.speedup) != "inconclusive"
            is_narrow = gain.speedup.high <= _NARROW * gain.speedup.low
            if pairs >= MOST_PAIRS or (is_clear and (is_narrow or pairs >= _USUAL_PAIRS)):
                return False
        own = self._expect(final) if pairs else min(map(self._expect, self.kept))
        if _MARGIN * (self._run_seconds + own) <= self._budget.left:
            return True
        if pairs < LEAST_PAIRS:
            raise _OutOfRunsError(_NO_TIME)
        return False

    def _accept(self, final: Candidate) -> bool:
        """If the winners fail together, leave the best of them. If that fails, leave none."""
        kept, gain, learning = self.claimed, final.gain, final.learning
        best = kept[0].gain
        is_faster = gain is not None and judge_speedup(gain.speedup) == "faster"
        if final.outcome == "failed" or gain is None or best is None:
            objection = f"failed. {final.reason}"
        elif learning and final.has_changed_losses and not self._keep_changed:
            objection = f"changed the losses. {learning.detail}"
        elif gain.speedup.value < final.least_speedup or (
            gain.speedup.high < best.speedup.low and (len(kept) > 1 or not is_faster)
        ):
            objection = f"measured {_describe(gain.speedup)}."
        elif (final.change.is_experiment or self._is_unproved) and not is_faster:
            objection = f"measured {_describe(gain.speedup)}, which noise could explain."
        else:
            return True
        self.final = None
        if len(kept) == 1:
            kept[0].close("unclear", f"It led at first, but fresh runs {objection}")
        # The doubtful ones came last, and go first.
        for each in [x for x in kept[1:] if x.base is not BASELINE] or kept[1:]:
            each.close("outdone", f"It won alone, but the winners together {objection}")
        return False

    def _settle_for_what_ran(self) -> None:
        """Nothing is kept together that never ran together."""
        if self.final is not None and self.final.runs and self._accept(self.final):
            return
        self.final = None
        for each in self.claimed[1:]:
            each.close("outdone", "It won alone, but was never run with the best of the winners.")
        for each in self.kept if self._is_unproved else ():
            each.close("unclear", self.cut_short)


def _describe(speedup: Ratio) -> str:
    return f"{speedup.value:.2f}x ({speedup.low:.2f} to {speedup.high:.2f})"
