"""Sets one change against another: it makes their trials, and says what those show."""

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
from ..proof.trial_record import Conduct, Learning
from .runner import Runner, TrialFailedError
from .timing import Speed, Timing, measure_phases, measure_speed, measure_timing

NO_TIME = "The budget ran out."

_USUAL_BUDGET_SECONDS, _USUAL_RUNS = 300.0, 10
_WRITING_UP_SECONDS, _WRITING_UP_SHARE = 15.0, 0.05  # at most
# A loop this short is not cut at all, and a longer one is rehearsed with care for about this long.
_WHOLE_SECONDS, _WHOLE_SHARE = 8.0, 1 / 40  # or this share of the budget
_EASY_SECONDS, _EASY_SHARE = 1.0, 1 / 300
_LEAST_REHEARSAL_SECONDS, _REHEARSAL_SHARE = 30.0, 1 / 4
_WINDOW_SECONDS, _WARM_UP, _WINDOW_ITERATIONS = 1.0, 2, (4, 200)
_SIDE_SECONDS, _LEAST_SIDE_TURNS = 0.25, 5
_HANG_FACTOR, _HANG_SECONDS = 3, 30.0
_MOST_OWN_WAYS = 2  # that one side may go, before it has to make the other's skips
_MOST_PROOF_RUNS = 6
_CLEAR_MOVE = 1.3  # of one phase, beyond what identical runs differ by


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
    """The profile has been taken, and shows how slow a run is."""
    usual = max(_USUAL_BUDGET_SECONDS, _USUAL_RUNS * (time.monotonic() - started))
    whole = seconds or usual + warm_up_seconds
    spare = min(_WRITING_UP_SECONDS, _WRITING_UP_SHARE * whole)
    return Budget(seconds or usual, started + whole - spare)


@dataclass(frozen=True, eq=False)
class Run:
    number: int
    timing: Timing
    phases: dict[str, float]
    conduct: Conduct
    wall_seconds: float
    analysis: Analysis


@dataclass(eq=False)
class Side:
    """The command with one change, and its trials so far."""

    change: Change
    folder: Path
    runs: list[Run] = field(default_factory=list)


class Trials:
    """Cuts every trial of one job alike, within a budget."""

    def __init__(self, runner: Runner, profile: Analysis, budget: Budget) -> None:
        self.budget = budget
        self.keep_text = runner.job.keep_text
        self._runner = runner
        runner.describe_time_left = lambda: f" (at most {duration(max(0, budget.left))} left)"
        timing = measure_timing(profile, is_after=False)
        pace = timing.loop_seconds / timing.iterations
        length = sorted([math.ceil(_WINDOW_SECONDS / pace), *_WINDOW_ITERATIONS])[1]
        self._window = _WARM_UP, _WARM_UP + length
        loaders = [x.loader for x in profile.measured.process.sites.values() if x.loader]
        turns = max(_LEAST_SIDE_TURNS, round(_SIDE_SECONDS / pace), *(x.workers for x in loaders))
        cut = TrialCuts(max(_EASY_SECONDS, _EASY_SHARE * budget.seconds), turns)
        most = max(_LEAST_REHEARSAL_SECONDS, _REHEARSAL_SHARE * budget.seconds)
        whole = max(_WHOLE_SECONDS, _WHOLE_SHARE * budget.seconds)
        # Each is tried until one takes the unchanged command to its end.
        self._ways = [
            *[RehearsalSettings(2 * whole, trial=TrialCuts())] * (timing.loop_seconds <= whole),
            RehearsalSettings(most, trial=cut),
            RehearsalSettings(most, trial=cut._replace(side_turns=None)),
            RehearsalSettings(most, trial=TrialCuts()),
        ]
        launch = profile.measured.process.launch
        self._first_seconds = ((launch.ended_ns or 0) - launch.started_ns) / 1e9

    def lead(self, side: Side) -> None:
        """The unchanged command's first trial, which settles how all are cut."""
        while True:
            way, has_more = self._ways[0], len(self._ways) > 1
            try:
                self.run(side, like=None, is_trusted=True)
            except TrialFailedError as error:
                if not (error.may_mind_cuts and has_more):
                    raise
            else:
                is_uncut = way.trial is not None and way.trial.easy_seconds is None
                if side.runs[-1].conduct.reached_end or not (is_uncut and has_more):
                    return
                side.runs.pop()
                self._runner.discard_latest(side.folder)
            self._ways.pop(0)

    def stop_repeating(self) -> None:
        """A side with no loader cannot be given the first epoch's batches again."""
        self._ways = [
            x._replace(trial=x.trial and x.trial._replace(repeats_batches=False))
            for x in self._ways
        ]

    def run(
        self, side: Side, like: Run | None, may_leave: bool = False, is_trusted: bool = False
    ) -> None:
        settings, started = self._ways[0], self.budget.now()
        seconds = self._first_seconds + _HANG_FACTOR * settings.budget_seconds
        if like is not None and settings.trial is not None:
            first = like.conduct.trainings[0]
            stop = None if like.conduct.reached_end else first.iterations - 1
            cuts = settings.trial._replace(jumps=first.jumps, stop=stop, may_leave=may_leave)
            seconds = _HANG_FACTOR * like.wall_seconds + _HANG_SECONDS + self._first_seconds
            seconds += side.change.warm_up_seconds
            settings = settings._replace(
                trial=cuts, budget_seconds=max(seconds / 2, settings.budget_seconds)
            )
        if (left := self.budget.left) <= (side.runs[-1].wall_seconds if side.runs else 0):
            raise OutOfRunsError(NO_TIME)
        try:
            options, limit = Options(self._window, rehearsal=settings), min(seconds, left)
            analysis, conduct = self._runner.rehearse(
                side.change, side.folder, options, limit, is_trusted
            )
        except TrialFailedError:
            if self.budget.left <= 0:
                raise OutOfRunsError(NO_TIME) from None
            raise
        timing, wall_seconds = measure_timing(analysis, False), self.budget.now() - started
        side.runs.append(
            Run(
                self._runner.runs, timing, measure_phases(analysis), conduct, wall_seconds, analysis
            )
        )


class Duel:
    """`before` has run already. A failure of `after` raises TrialFailedError."""

    def __init__(
        self,
        trials: Trials,
        before: Side,
        after: Side,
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
        runs = [(x, side is self.after) for side in (self.before, self.after) for x in side.runs]
        runs.sort(key=lambda each: each[0].number)
        return [*self._earlier, *(run.timing._replace(is_after=x) for run, x in runs)]

    @property
    def speed(self) -> Speed:
        timings, runs = self.timings, (*self.before.runs, *self.after.runs)
        lengths = {each.iterations for each in timings if not each.is_after}
        return measure_speed(
            timings, len(lengths) == 1 and all(x.conduct.reached_end for x in runs)
        )

    @property
    def proof(self) -> Proof:
        before, after = ([x.conduct for x in side.runs] for side in (self.before, self.after))
        return prove(before, after, self._change.allows, self._own_numbers, self._trials.keep_text)

    @property
    def settled_learning(self) -> Learning | None:
        """None while a difference may yet be the script's own, or the cuts may yet agree."""
        proof = self.proof
        is_known = proof.has_rerun if proof.learning.differences else proof.has_same_cuts
        return proof.learning if is_known else None

    def add_first_run(self) -> None:
        self._run(self.after, self._find_latest(), may_leave=True)

    def settle_proof(self) -> None:
        """Run until both sides were cut alike, and no difference may be the script's own."""
        own_ways = {self.before: 0, self.after: 0}
        side = self.after if not self.after.runs else None
        for _ in range(_MOST_PROOF_RUNS):
            if side is not None:
                like = self._find_latest()
                self._run(side, like, may_leave=own_ways[side] < _MOST_OWN_WAYS)
                own_ways[side] += side.runs[-1].conduct.cuts != like.conduct.cuts
            latest = [x.runs[-1].conduct.trainings[0] for x in (self.before, self.after)]
            proof = self.proof
            if proof.learning.differences and latest[0].has_repeated != latest[1].has_repeated:
                self._trials.stop_repeating()
            elif proof.learning.differences and not proof.has_rerun:
                side = self.before
                continue
            elif proof.learning.differences or proof.has_same_cuts:
                return
            side = self.before if self._find_latest() in self.after.runs else self.after

    def add_run(self) -> None:
        """For the side that has fewer, in the order A B B A, which evens out a steady drift."""
        latest = self._find_latest()
        first, second = sorted(
            (self.before, self.after), key=lambda x: (len(x.runs), latest not in x.runs)
        )
        is_in_a_row = [x.number for x in first.runs[-2:]] == [latest.number - 1, latest.number]
        self._run(
            second if is_in_a_row and len(second.runs) < ENOUGH_RUNS else first, latest, False
        )

    def has_shortened(self, phase: str | None) -> bool:
        """A run's luck falls on all phases alike, so it must also have shrunk beside compute."""
        if phase is None:
            return False
        old, new = (
            {x: fmean(run.phases[x] for run in side.runs) + 1e-9 for x in (phase, "compute")}
            for side in (self.before, self.after)
        )
        ratio, whole = old[phase] / new[phase], self.speed.before_seconds
        is_clear = ratio / (old["compute"] / new["compute"]) > _CLEAR_MOVE and ratio > 1
        return is_clear and old[phase] - new[phase] >= LEAST_EFFECT * whole

    def _find_latest(self) -> Run:
        return max((*self.before.runs, *self.after.runs), key=lambda each: each.number)

    def _run(self, side: Side, like: Run, may_leave: bool) -> None:
        try:
            self._trials.run(side, like, may_leave)
        except TrialFailedError as error:
            if side is self.after:
                raise
            raise OutOfRunsError(f"The unchanged command failed this time. {error}") from error
