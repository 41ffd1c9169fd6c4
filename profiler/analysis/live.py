"""The state of a run that is still going, for `trainprof watch`."""

import contextlib
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ProfilerError
from ..inside import protocol
from ..inside.phases import OCCASIONAL, STEADY
from ..launch.processes import is_alive
from ..store.growing import GrowingProcess, GrowingRun
from ..store.records import CAPTURED, Launch
from .assemble import Analysis
from .schema import Finding, Split, Window
from .timeline.device_lag import device_times
from .timeline.splits import split_iterations, sum_communication
from .timeline.timeline import build_timeline
from .workload import measure_workload

_FIRST_ANALYSIS_ITERATION = 8
_PID_LIMIT = 2**31
_LONG_SILENCE_SECONDS = 60.0


@dataclass(frozen=True)
class SlowestRank:
    rank: int
    ranks: int
    work_seconds: float  # of an iteration, less its wait for other ranks
    fastest_work_seconds: float


@dataclass(frozen=True)
class Status:
    """What is not known yet is None."""

    iterations: int = 0
    total_iterations: int | None = None
    recent: Split | None = None
    window: Window | None = None
    samples_per_second: float | None = None
    resident_bytes: int | None = None
    peak_bytes: int | None = None
    slowest: SlowestRank | None = None
    seconds_left: float | None = None
    awaits_epoch_end: bool = False  # so the time left lacks the work there
    findings: list[Finding] | None = None
    silent_seconds: float | None = None  # if nothing has been written for long
    has_ended: bool = False
    exit_code: int | None = None  # None after the end: the launcher was killed


@dataclass
class Watcher:
    """Analyses the whole run again only when it has doubled, so watching stays cheap."""

    run: GrowingRun
    analyse: Callable[[Path], Analysis]
    _recent: dict[GrowingProcess, Split | None] = field(default_factory=dict)
    _analysis: Analysis | None = None
    # At the last analysis: the process, its iterations, and whether its capture had ended.
    _analysed: tuple[GrowingProcess | None, int, bool] = (None, 0, False)

    def has_ended(self) -> bool:
        launches = self.run.read_launches()
        return bool(launches) and all(_has_ended(*each) for each in launches.items())

    def read_status(self) -> Status:
        # Once a launch is seen to have ended, all of its records are there, its exit code too.
        has_ended = self.has_ended()
        launches, grown = self.run.read_launches(), self.run.read_new()
        codes = [launch.exit_code for launch in launches.values()]
        exit_code = next((code for code in codes if code != 0), 0) if has_ended else None
        silence = self.run.measure_silence()
        silent_seconds = silence if silence > _LONG_SILENCE_SECONDS and not has_ended else None
        ranks = _choose_ranks(self.run)
        self._recent = {
            x: _split_recent(x) if x in grown or x not in self._recent else self._recent[x]
            for x in ranks.values()
        }
        if not ranks:
            return Status(silent_seconds=silent_seconds, has_ended=has_ended, exit_code=exit_code)

        main = ranks[min(ranks)]
        is_captured = has_ended or protocol.CAPTURED in main.stages
        analysis, recent = self._update_analysis(main, is_captured, has_ended), self._recent[main]
        job = analysis.costs.job if analysis else None
        runs_on = not has_ended and not any(launch.will_stop for launch in launches.values())
        total = job.total_iterations if job and runs_on else None
        total = total if total and total >= main.iterations else None
        return Status(
            iterations=main.iterations,
            total_iterations=total,
            recent=recent,
            window=analysis.report.window if analysis and is_captured else None,
            samples_per_second=_measure_samples_per_second(analysis, recent),
            resident_bytes=main.memory.resident_bytes if main.memory else None,
            peak_bytes=main.memory.peak_bytes if main.memory else None,
            slowest=_find_slowest({rank: self._recent[each] for rank, each in ranks.items()}),
            seconds_left=_estimate_seconds_left(
                total and total - main.iterations, analysis, recent
            ),
            awaits_epoch_end=bool(job and job.has_epochs and not job.epoch_ends),
            findings=analysis.report.findings if analysis and is_captured else None,
            silent_seconds=silent_seconds,
            has_ended=has_ended,
            exit_code=exit_code,
        )

    def _update_analysis(
        self, main: GrowingProcess, is_captured: bool, has_ended: bool
    ) -> Analysis | None:
        process, iterations, was_captured = self._analysed
        if process is not main:
            self._analysis, iterations, was_captured = None, 0, False
        due = max(2 * iterations, _FIRST_ANALYSIS_ITERATION)
        job = self._analysis.costs.job if self._analysis else None
        if job and job.epoch_iterations and iterations <= job.epoch_iterations:
            due = min(due, job.epoch_iterations + 1)  # The first epoch's end changes the most.
        if main.iterations >= due or is_captured != was_captured or has_ended:
            self._analysed = main, main.iterations, is_captured
            with contextlib.suppress(ProfilerError):  # The next try may find the files whole.
                self._analysis = self.analyse(self.run.folder)
        return self._analysis


def _has_ended(folder: Path, launch: Launch) -> bool:
    """A killed launcher records no end, so its process is looked up, if it ran on this machine."""
    if launch.exit_code is not None or launch.ended_ns is not None or launch.origin != CAPTURED:
        return True
    pid = folder.name.rpartition("-")[2]
    is_here = launch.machine.host == platform.node() and pid.isdecimal()
    return is_here and int(pid) < _PID_LIMIT and not is_alive(int(pid))


def _choose_ranks(run: GrowingRun) -> dict[int, GrowingProcess]:
    """For each rank, its process with the most iterations."""
    processes = sorted(run.processes.values(), key=lambda each: each.iterations)
    return {each.about.rank or 0: each for each in processes if each.about and each.iterations}


def _split_recent(process: GrowingProcess) -> Split | None:
    times_ns = device_times(process.marks, process.lags)
    timeline = build_timeline(process.marks, process.sites, times_ns)
    earlier = process.iterations - timeline.iterations
    ordinary = [n for n in timeline.seconds.index if n + earlier not in process.traced]
    ordinary = [n for n in ordinary if n + earlier > 1]  # The first is all warm-up.
    split = split_iterations(timeline, timeline.seconds.loc[ordinary])
    return split if split.seconds else None


def _measure_samples_per_second(analysis: Analysis | None, recent: Split | None) -> float | None:
    if analysis is None or recent is None or not analysis.report.window.iterations:
        return None
    measured = analysis.measured
    samples = measure_workload(measured, len(analysis.peers), *measured.bounds).samples
    return samples and samples * recent.iterations / recent.seconds


def _estimate_seconds_left(
    iterations: int | None, analysis: Analysis | None, recent: Split | None
) -> float | None:
    """Ordinary iterations go at the recent pace, and periodic work at its price over the run."""
    if not iterations or analysis is None or recent is None:
        return None
    steady = sum(recent.phases[phase].seconds or 0.0 for phase in STEADY) / recent.iterations
    recurring = analysis.costs.recurring
    return iterations * (steady + sum(recurring[x].seconds_per_iteration for x in OCCASIONAL))


def _find_slowest(splits: dict[int, Split | None]) -> SlowestRank | None:
    """Ranks keep step with one another, so the slowest is the one that waits least."""
    work = {
        rank: (split.seconds - sum_communication(split)) / split.iterations
        for rank, split in splits.items()
        if split is not None
    }
    if len(work) < 2:
        return None
    rank = max(work, key=work.__getitem__)
    return SlowestRank(rank, len(work), work[rank], min(work.values()))
