"""Tries each change on top of those that have won, and then measures the winners together."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...fixes.common.case import Case
from ...fixes.fix import Change, Fix
from ..comparison.statistics import ENOUGH_RUNS, LEAST_EFFECT
from ..trials.judge import NO_TIME, OutOfRunsError, TrialPair, Trials, Variant
from ..trials.runner import TrialFailedError
from ..trials.speed import Speed
from .choices import Candidate, combine, group_candidates
from .tune_result import Outcome

_MOST_PAIRS = 6
_LEAST_EXPERIMENT_GAIN = 1.05  # With no evidence behind it, a change must gain this much.
_MOST_SETTINGS = 4  # that are tried for one change
_OBVIOUS_GAIN = 1.3  # A finding whose interval lies above this needs no second run.


class Search:
    def __init__(
        self,
        trials: Trials,
        candidates: Sequence[Candidate],
        make_variant: Callable[[Change], Variant],
        keep_changed: bool,
        find_other_edit: Callable[[Fix, str, Collection[str]], Change | None],
    ) -> None:
        """`find_other_edit` is as `Review.ask_again`."""
        self.candidates = candidates
        self.final: TrialPair | None = None  # of the unchanged command against all that is kept
        self.cut_short: str | None = None  # why the search did not come to its own end
        self.was_interrupted = False
        self.not_tried: list[Candidate] = []  # because it was cut short
        self._trials = trials
        self._make_variant = make_variant
        self._keep_changed = keep_changed
        self._ask_again = find_other_edit
        self._baseline = self._best = make_variant(combine([]))

    @property
    def kept(self) -> list[Candidate]:
        return [each for each in self.candidates if each.outcome == "kept"]

    def run(self) -> None:
        waiting = deque(group_candidates(self.candidates))
        try:
            if waiting:
                self._run_baseline()
            while waiting and self._has_time_for_more():
                waiting.extendleft(reversed(self._try(waiting.popleft())))
            self.cut_short = NO_TIME if waiting else None
            self._confirm()
        except (KeyboardInterrupt, OutOfRunsError) as error:
            self.was_interrupted = isinstance(error, KeyboardInterrupt)
            self.cut_short = "Tuning was interrupted." if self.was_interrupted else str(error)
        for each in self.candidates:
            if each.outcome is None and each.runs:
                each.close("unclear", self.cut_short)
            elif each.outcome is None:
                each.close("skipped", f"It was not tried. {self.cut_short}")
                self.not_tried.append(each)

    def _run_baseline(self) -> None:
        try:
            self._trials.run_baseline(self._baseline)
        except TrialFailedError as error:
            raise OutOfRunsError(f"The unchanged command failed this time. {error}") from error

    def _has_time_for_more(self) -> bool:
        """Whether one more trial would leave enough time to confirm the winners."""
        baseline, best = (variant.runs[-1].wall_seconds for variant in (self._baseline, self._best))
        confirming = max(1, ENOUGH_RUNS - len(self._baseline.runs)) * baseline + 2 * best
        return self._trials.budget.left > (2 * best + confirming if self.kept else best)

    def _try(self, group: list[Candidate]) -> list[list[Candidate]]:
        """Return the groups to try next. One that loses is halved, to find the change at fault."""
        conflicting = [x for x in self.kept if any(x.conflicts_with(each) for each in group)]
        halves = [group[: len(group) // 2], group[len(group) // 2 :]]
        if conflicting and len(group) > 1:
            return halves
        staying = [each for each in self.kept if each not in conflicting]
        variant = self._make_variant(combine([*staying, *group]))
        duel = TrialPair(self._trials, self._best, variant, combine([*conflicting, *group]))
        try:
            outcome, reason = self._judge(duel, group)
        except TrialFailedError as error:
            outcome, reason = "failed", str(error)
        finally:
            self._record(duel, group)
        if len(group) > 1 and outcome != "kept":
            return halves
        if outcome == "failed" and self._take_next_setting(group[0]):
            return [group]
        for each in group:
            each.close(outcome, reason)
        if outcome == "kept":
            for each in conflicting:
                each.close("outdone", f"{group[0].id} sets the same thing, and is faster.")
            self._best = variant
            self.final = TrialPair(self._trials, self._baseline, variant, variant.change)
        return []

    def _take_next_setting(self, candidate: Candidate) -> bool:
        """Switch to another setting that has the same value, and return whether there was one."""
        change, fix = candidate.change, candidate.fix
        candidate.ruled_out += change.edit.settings
        if not (fix and change.edit.settings) or len(candidate.ruled_out) >= _MOST_SETTINGS:
            return False
        other = self._ask_again(fix, change.key, candidate.ruled_out)
        if other is None or other.edit == change.edit or other.edit.copies:
            return False
        candidate.change = replace(change, edit=other.edit)
        return True

    def _judge(self, duel: TrialPair, group: list[Candidate]) -> tuple[Outcome, str | None]:
        duel.add_first_run()
        case = Case(duel.after.runs[0].analysis)
        if missed := next((each for each in group if not each.change.expects(case)), None):
            edited = " and ".join(missed.change.edit.settings) or "what it edits"
            return "failed", f"Changing {edited} did not do what was meant."
        # Most experiments lose, and one that does needs no proof.
        if not (group[0].change.evidence or duel.speed.speedup.value >= _LEAST_EXPERIMENT_GAIN):
            return "slower" if duel.speed.verdict == "slower" else "no-gain", None
        duel.settle_proof()
        learning = duel.proof.learning
        if not learning.is_proved and not self._keep_changed:
            return "changed-losses" if learning.differences else "unclear", learning.detail
        if all(x.saves_memory or duel.has_shortened(x.removed_phase) for x in group):
            for each in group:
                each.judged_on = [each.removed_phase] if each.removed_phase else None
            return "kept", None
        if len(group) > 1:
            return "unclear", None
        while (outcome := _decide(duel.speed, bool(group[0].change.evidence))) is None:
            duel.add_run()
        return outcome, "Noise could explain it." if outcome == "unclear" else None

    def _record(self, duel: TrialPair, group: list[Candidate]) -> None:
        if duel.after.runs:
            speedup, learning = duel.speed.speedup, duel.settled_learning
            for each in group:
                each.measured, each.runs, each.learning = speedup, len(duel.after.runs), learning
                each.together_with = [other.id for other in group if other is not each]

    def _confirm(self) -> None:
        """Time all the kept changes against the unchanged command, and drop them if they lose."""
        if (final := self.final) is None:
            return
        try:
            final.settle_proof()
            while (speed := final.speed).runs < ENOUGH_RUNS or (
                speed.verdict == "inconclusive" and speed.runs < _MOST_PAIRS and self._wants_speed
            ):
                final.add_run()
            learning = final.proof.learning
            if not (learning.is_proved or self._keep_changed):
                self._drop(f"were not proved. {learning.detail}")
            elif speed.verdict == "slower" or (speed.speedup.value < 1 and self._wants_speed):
                self._drop(f"measured {speed.speedup.value:.2f}x.")
        except TrialFailedError as error:
            self._drop(f"failed. {error}")

    @property
    def _wants_speed(self) -> bool:
        return not all(each.saves_memory for each in self.kept)

    def _drop(self, objection: str) -> None:
        for each in self.kept:
            each.close("unclear", f"It won at first, but the final runs {objection}")
        self.final = None


def _decide(speed: Speed, has_evidence: bool) -> Outcome | None:
    ratio, least = speed.speedup, 1 + LEAST_EFFECT if has_evidence else _LEAST_EXPERIMENT_GAIN
    if speed.verdict == "slower":
        return "slower"
    if has_evidence and (
        ratio.low > _OBVIOUS_GAIN or (speed.verdict == "faster" and speed.runs >= ENOUGH_RUNS)
    ):
        return "kept"
    if ratio.value >= least and speed.is_surely_faster():
        return "kept"
    if (ratio.value if speed.runs > 1 else ratio.high) < least:
        return "no-gain"
    return "unclear" if speed.runs >= _MOST_PAIRS else None
