"""Compares one change with another: runs their trials, and says what those show."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from ...analysis.assemble import Analysis
from ...changes.patches import list_added_text
from ...fixes.fix import Change
from ...inside.rehearsal.settings import RehearsalSettings, TrialCuts
from ...launch.options import Options
from ...units import duration
from ..comparison.statistics import ENOUGH_RUNS, LEAST_EFFECT
from ..proof.proof import Proof, prove
from ..proof.trial_record import Learning, TrialRecord
from .runner import Runner, TrialFailedError
from .speed import Speed, Timing, measure_phases, measure_speed, measure_timing

NO_TIME = "The budget ran out."

# The default budget is this time, or that of so many runs if it is longer.
_USUAL_BUDGET_SECONDS, _USUAL_RUNS = 300.0, 10
_WRITING_UP_SECONDS, _WRITING_UP_SHARE = 15.0, 0.05  # kept for the reports: the smaller of the two
# Each of these is a time, or a share of the budget if that is longer.
_UNCUT_SECONDS, _UNCUT_SHARE = 8.0, 1 / 40  # A loop this short is not cut at all.
_EASY_SECONDS, _EASY_SHARE = 1.0, 1 / 300  # After this, a trial's skips grow quickly.
_LEAST_REHEARSAL_SECONDS, _REHEARSAL_SHARE = 30.0, 1 / 4  # the budget of one trial
# A trial's window starts after the warm-up and lasts about this long, within these iterations.
_WARM_UP_ITERATIONS, _WINDOW_SECONDS, _LEAST_WINDOW, _MOST_WINDOW = 2, 1.0, 4, 200
_SIDE_SECONDS, _LEAST_SIDE_TURNS = 0.25, 5  # after which a pass such as validation is cut
_HANG_FACTOR, _HANG_SECONDS = 3, 30.0  # A trial that takes so much longer than expected is killed.
_MOST_DEPARTURES = 2  # from the other variant's cuts, before a variant is forced to make them
_MOST_PROOF_RUNS = 6
_CLEAR_GAIN = 1.3  # in one phase: more than identical runs differ by


class OutOfRunsError(Exception):
    """The message says why no further run can be made."""


@dataclass(frozen=True)
class Budget:
    seconds: float
    deadline: float
    now: Callable[[], float] = time.monotonic

    @property
    def left(self) -> float:
        return self.deadline - self.now()


def start_budget(seconds: float | None, started: float, warm_up_seconds: float = 0.0) -> Budget:
    """Call it just after the profile, whose length since `started` shows how slow a run is."""
    usual = max(_USUAL_BUDGET_SECONDS, _USUAL_RUNS * (time.monotonic() - started))
    whole = seconds or usual + warm_up_seconds
    spare = min(_WRITING_UP_SECONDS, _WRITING_UP_SHARE * whole)
    return Budget(seconds or usual, started + whole - spare)


@dataclass(frozen=True, eq=False)
class TrialRun:
    number: int
    timing: Timing
    phases: dict[str, float]
    record: TrialRecord
    wall_seconds: float
    analysis: Analysis


@dataclass(eq=False)
class Variant:
    """The command with one change, and its trials so far."""

    change: Change
    folder: Path
    runs: list[TrialRun] = field(default_factory=list)


class Trials:
    """Cuts every trial of one job alike, within a budget."""

    def __init__(self, runner: Runner, profile: Analysis, budget: Budget) -> None:
        self.budget = budget
        self.keep_text = runner.job.keep_text
        self._runner = runner
        runner.describe_time_left = lambda: f" (at most {duration(max(0, budget.left))} left)"
        timing = measure_timing(profile)
        pace = timing.loop_seconds / timing.iterations
        length = min(max(math.ceil(_WINDOW_SECONDS / pace), _LEAST_WINDOW), _MOST_WINDOW)
        self._window = _WARM_UP_ITERATIONS, _WARM_UP_ITERATIONS + length
        loaders = [x.loader for x in profile.measured.process.sites.values() if x.loader]
        turns = max(_LEAST_SIDE_TURNS, round(_SIDE_SECONDS / pace), *(x.workers for x in loaders))
        cut = TrialCuts(max(_EASY_SECONDS, _EASY_SHARE * budget.seconds), turns)
        most = max(_LEAST_REHEARSAL_SECONDS, _REHEARSAL_SHARE * budget.seconds)
        # Each is tried until one takes the unchanged command to its end.
        self._cuttings = [
            RehearsalSettings(most, trial=cut),
            RehearsalSettings(most, trial=cut._replace(side_turns=None)),
            RehearsalSettings(most, trial=TrialCuts()),
        ]
        if timing.loop_seconds <= (uncut := max(_UNCUT_SECONDS, _UNCUT_SHARE * budget.seconds)):
            self._cuttings.insert(0, RehearsalSettings(2 * uncut, trial=TrialCuts()))
        launch = profile.measured.process.launch
        self._profile_seconds = ((launch.ended_ns or 0) - launch.started_ns) / 1e9

    def run_baseline(self, variant: Variant) -> None:
        """Run the unchanged command's first trial, which settles how all trials are cut."""
        while True:
            settings, has_more = self._cuttings[0], len(self._cuttings) > 1
            try:
                self.run(variant, like=None, is_baseline=True)
            except TrialFailedError as error:
                if not (error.may_be_due_to_cuts and has_more):
                    raise
            else:
                is_uncut = settings.trial is not None and settings.trial.unhurried_seconds is None
                if variant.runs[-1].record.reached_end or not (is_uncut and has_more):
                    return
                variant.runs.pop()
                self._runner.discard_latest(variant.folder)
            self._cuttings.pop(0)

    def stop_repeating_batches(self) -> None:
        """A variant with no loader cannot be given the first epoch's batches again."""
        self._cuttings = [
            x._replace(trial=x.trial and x.trial._replace(repeats_batches=False))
            for x in self._cuttings
        ]

    def run(
        self,
        variant: Variant,
        like: TrialRun | None,
        may_diverge: bool = False,
        is_baseline: bool = False,
    ) -> None:
        """Add a trial that is cut `like` an earlier one. With `may_diverge`, only where safe."""
        settings, started = self._cuttings[0], self.budget.now()
        seconds = self._profile_seconds + _HANG_FACTOR * settings.budget_seconds
        if like is not None and settings.trial is not None:
            first = like.record.trainings[0]
            stop = None if like.record.reached_end else first.iterations - 1
            cuts = settings.trial._replace(jumps=first.jumps, stop=stop, may_diverge=may_diverge)
            seconds = _HANG_FACTOR * like.wall_seconds + _HANG_SECONDS + self._profile_seconds
            seconds += variant.change.warm_up_seconds
            settings = settings._replace(
                trial=cuts, budget_seconds=max(seconds / 2, settings.budget_seconds)
            )
        if (left := self.budget.left) <= (variant.runs[-1].wall_seconds if variant.runs else 0):
            raise OutOfRunsError(NO_TIME)
        try:
            options, limit = Options(self._window, rehearsal=settings), min(seconds, left)
            analysis, record = self._runner.rehearse(
                variant.change, variant.folder, options, limit, is_baseline
            )
        except TrialFailedError:
            if self.budget.left <= 0:
                raise OutOfRunsError(NO_TIME) from None
            raise
        timing, phases = measure_timing(analysis), measure_phases(analysis)
        seconds = self.budget.now() - started
        variant.runs.append(TrialRun(self._runner.runs, timing, phases, record, seconds, analysis))


class TrialPair:
    """The trials of two variants. `before` has run, and a failure of `after` raises an error."""

    def __init__(
        self,
        trials: Trials,
        before: Variant,
        after: Variant,
        change: Change,
        earlier: Sequence[Timing] = (),
    ) -> None:
        """`change` is what tells them apart. `earlier` are remembered trials of the same two."""
        self.before, self.after = before, after
        self._trials = trials
        self._change = change
        self._earlier = earlier
        text = list_added_text(change.edit) + list_added_text(before.change.edit)
        self._own_numbers = {*map(float, re.findall(r"(?<![\w.])\d+(?:\.\d+)?", text))}

    @property
    def timings(self) -> list[Timing]:
        runs = [
            (x, variant is self.after)
            for variant in (self.before, self.after)
            for x in variant.runs
        ]
        runs.sort(key=lambda each: each[0].number)
        return [*self._earlier, *(run.timing._replace(is_after=x) for run, x in runs)]

    @property
    def speed(self) -> Speed:
        timings, runs = self.timings, (*self.before.runs, *self.after.runs)
        lengths = {each.iterations for each in timings if not each.is_after}
        return measure_speed(timings, len(lengths) == 1 and all(x.record.reached_end for x in runs))

    @property
    def proof(self) -> Proof:
        before, after = ([x.record for x in variant.runs] for variant in (self.before, self.after))
        return prove(before, after, self._change.allows, self._own_numbers, self._trials.keep_text)

    @property
    def settled_learning(self) -> Learning | None:
        """None while a difference may yet be the script's own, or the cuts may yet agree."""
        proof = self.proof
        is_known = proof.has_rerun if proof.learning.differences else proof.has_same_cuts
        return proof.learning if is_known else None

    def add_first_run(self) -> None:
        self._run(self.after, self._find_latest(), may_diverge=True)

    def settle_proof(self) -> None:
        """Run until both sides were cut alike, and no difference may be the script's own."""
        departures = {self.before: 0, self.after: 0}
        variant = self.after if not self.after.runs else None
        for _ in range(_MOST_PROOF_RUNS):
            if variant is not None:
                like = self._find_latest()
                self._run(variant, like, may_diverge=departures[variant] < _MOST_DEPARTURES)
                departures[variant] += variant.runs[-1].record.cuts != like.record.cuts
            latest = [x.runs[-1].record.trainings[0] for x in (self.before, self.after)]
            proof = self.proof
            if proof.learning.differences and latest[0].has_repeated != latest[1].has_repeated:
                self._trials.stop_repeating_batches()
            elif proof.learning.differences and not proof.has_rerun:
                variant = self.before
                continue
            elif proof.learning.differences or proof.has_same_cuts:
                return
            variant = self.before if self._find_latest() in self.after.runs else self.after

    def add_run(self) -> None:
        """Run the variant that has fewer runs. The order A B B A evens out a steady drift."""
        latest = self._find_latest()
        first, second = sorted(
            (self.before, self.after), key=lambda x: (len(x.runs), latest not in x.runs)
        )
        is_in_a_row = [x.number for x in first.runs[-2:]] == [latest.number - 1, latest.number]
        variant = second if is_in_a_row and len(second.runs) < ENOUGH_RUNS else first
        self._run(variant, latest, may_diverge=False)

    def has_shortened(self, phase: str | None) -> bool:
        """Noise slows all phases alike, so the phase must also have shrunk relative to compute."""
        if phase is None:
            return False
        old, new = (
            {x: fmean(run.phases[x] for run in variant.runs) + 1e-9 for x in (phase, "compute")}
            for variant in (self.before, self.after)
        )
        ratio, whole = old[phase] / new[phase], self.speed.before_seconds
        is_clear = ratio / (old["compute"] / new["compute"]) > _CLEAR_GAIN and ratio > 1
        return is_clear and old[phase] - new[phase] >= LEAST_EFFECT * whole

    def _find_latest(self) -> TrialRun:
        return max((*self.before.runs, *self.after.runs), key=lambda each: each.number)

    def _run(self, variant: Variant, like: TrialRun, may_diverge: bool) -> None:
        try:
            self._trials.run(variant, like, may_diverge)
        except TrialFailedError as error:
            if variant is self.after:
                raise
            raise OutOfRunsError(f"The unchanged command failed this time. {error}") from error
