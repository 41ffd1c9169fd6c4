"""How long an epoch and the whole job will take."""

import math
from collections.abc import Iterator

from ..inside import protocol
from ..inside.outline.outline import Periodic
from ..inside.phases import BETWEEN_STEPS, OCCASIONAL, STEADY
from ..store.records import CAPTURED, Cut
from ..units import count, duration, every
from .costs import Costs
from .job import JobShape
from .measured import MeasuredProcess
from .noise import SINGLE_TIMING_ERROR, measure_noise
from .rehearsal import is_lower_bound, measure_unmarked_setup
from .rehearsed_job import RehearsedJob
from .resource_use import measure_crowding
from .schema import Forecast, ForecastPhase, Range
from .stages import list_stages
from .timeline.labels import sum_phases
from .timeline.splits import list_known_phases

# These errors are shares of the time. No window shows how a machine's pace wanders over hours.
_LEAST_STEADY_ERROR = 0.05
_RUN_TO_RUN_ERROR = 0.12  # between runs of one job on a shared machine
_MOST_ERROR = 0.9  # keeps the low end of a range above 0
# On a crowded machine, threads that wait for one another can run this many times slower than their
# share of the cores would explain.
_MOST_THREADED_SLOWDOWN = 6


def make_forecast(
    measured: MeasuredProcess, costs: Costs, peers: list[MeasuredProcess], not_seen: list[str]
) -> Forecast | None:
    launch, job, recorded = measured.process.launch, costs.job, measured.timeline.iterations
    if launch.origin != CAPTURED or costs.steady.empty:
        return None
    is_rehearsed = launch.rehearsed and protocol.REHEARSING in measured.process.stages
    if not (is_rehearsed or _is_whole_preview(measured) or _has_seen_enough(costs)):
        return None
    length = job.epoch_iterations or _find_longest_period(costs) or job.total_iterations or recorded
    seconds = {name: each / recorded * length for name, each in sum_phases(costs.seconds).items()}
    epoch = sum(seconds.values())
    if not epoch:
        return None

    if measured.rehearsed is not None:
        return _add_up_rehearsal(
            measured, measured.rehearsed, peers, costs, length, seconds, not_seen
        )
    occasional = sum(seconds[phase] for phase in OCCASIONAL)
    error = (epoch - occasional) * _measure_error(costs) + occasional * SINGLE_TIMING_ERROR
    total = None
    if job.total_iterations is not None:
        epochs = job.total_iterations / length
        total = _spread(_measure_start(measured, costs) + epoch * epochs, error * epochs)
    return Forecast(
        epoch_iterations=length,
        epoch_seconds=_spread(epoch, error),
        total_seconds=total,
        phases=_list_phases(seconds, measured.has_finished),
        total_iterations=job.total_iterations,
        has_epochs=job.epoch_iterations is not None,
        not_reached=list(dict.fromkeys(_list_not_reached(measured, costs))),
    )


def _add_up_rehearsal(
    measured: MeasuredProcess,
    job: RehearsedJob,
    peers: list[MeasuredProcess],
    costs: Costs,
    length: int,
    seconds: dict[str, float],
    not_seen: list[str],
) -> Forecast:
    """`seconds` are those of `length` iterations, by phase.

    The job's total also has a lead before the first mark, and a tail after the last.
    """
    launch, times_ns = measured.process.launch, measured.timeline.marks.times_ns
    lead, tail = measure_unmarked_setup(measured), 0.0
    if job.reached_end and launch.ended_ns is not None:
        tail = (launch.ended_ns - int(times_ns[-1])) / 1e9
    # A script may train in one child after another, as for folds, and each of them skips.
    for peer in peers:
        if peer.rehearsed is not None and peer.process.launch is launch:
            theirs = peer.timeline.marks.times_ns
            if theirs[-1] < times_ns[0]:
                lead += peer.rehearsed.skipped_seconds
            elif theirs[0] > times_ns[-1]:
                tail += peer.rehearsed.skipped_seconds
    total = lead + float(job.elapsed[-1]) + tail
    error = min(_MOST_ERROR, math.hypot(2 * job.error_seconds / total, _RUN_TO_RUN_ERROR))
    crowding = measure_crowding(measured, len(peers)) or 1
    if crowding > 1 and (measured.process.about.torch_threads or 1) > 1:
        crowding *= _MOST_THREADED_SLOWDOWN

    def spread(value: float) -> Range:
        return Range(value, value * (1 - error) / crowding, value * (1 + error))

    return Forecast(
        epoch_iterations=length,
        epoch_seconds=spread(sum(seconds.values())),
        total_seconds=spread(total),
        phases=_list_phases(seconds, job.reached_end),
        total_iterations=job.iterations,
        has_epochs=costs.job.has_epochs,
        not_reached=not_seen,
        stages=list_stages(measured, job, (lead, tail), spread),
        is_lower_bound=is_lower_bound(measured),
    )


def _list_phases(seconds: dict[str, float], has_seen_whole_job: bool) -> dict[str, ForecastPhase]:
    total, known = sum(seconds.values()), list_known_phases(has_seen_whole_job)
    unknown = ForecastPhase(None, None)
    return {
        phase: ForecastPhase(each, each / total) if each or phase in known else unknown
        for phase, each in seconds.items()
    }


def _list_not_reached(measured: MeasuredProcess, costs: Costs) -> Iterator[str]:
    job = costs.job
    if measured.has_finished:
        return
    if job.has_epochs and not job.epoch_ends:
        yield "the work at an epoch's end"
    if unplaced := [work for work in costs.works if math.isinf(work.period)]:
        cost = duration(sum(sum(work.seconds.values()) for work in unplaced))
        yield f"how often an epoch ends, as its loader has no length (an end takes {cost})"
    for phase in BETWEEN_STEPS:
        found = costs.recurring[phase]
        if costs.is_preview and found.seconds and found.only_at:
            yield f"a second {phase}, beyond one that is taken to come {every(found.every)}"
    for periodic in job.outline.periodic:
        for phase, line in periodic.phases.items():
            if not _was_reached(phase, periodic, measured, costs):
                where = f" at {measured.code.where((periodic.file, line, ''))}" if line else ""
                noun = "work" if phase == "other" else phase
                yield f"the {noun}{where}, {_describe_period(periodic)}"
    for cut in measured.process.notes_of(Cut):
        if cut.length is None:
            yield f"all but the first {cut.batches:,} batches of a validation of unknown length"
    if measured.process.facts.get("skipped_upload"):
        yield "an upload to the Hugging Face Hub, which a preview skips"


def _is_whole_preview(measured: MeasuredProcess) -> bool:
    launch = measured.process.launch
    return launch.preview and launch.exit_code == 0 and not launch.interrupted


def _has_seen_enough(costs: Costs) -> bool:
    """A whole epoch, or in a loop without epochs, work that keeps to a schedule."""
    if costs.is_preview:
        return False
    if costs.job.has_epochs:
        return any(costs.is_undisturbed[end - 1] for end in costs.job.epoch_ends)
    return any(costs.recurring[phase].is_regular for phase in ("validation", "checkpoint"))


def _find_longest_period(costs: Costs) -> int | None:
    periods = [each.period for each in costs.recurring.values() if each.is_regular]
    periods += [each.every for each in costs.job.outline.periodic if not each.in_epochs]
    longest = round(min(max(periods, default=0), costs.job.total_iterations or math.inf))
    return longest if longest > 1 else None


def _was_reached(phase: str, periodic: Periodic, measured: MeasuredProcess, costs: Costs) -> bool:
    """Whether the work ran. The outline guesses its phase from names, so that must be seen too."""
    has_run = any(work.cause is periodic for work in costs.works)
    if not has_run and (periodic.due or not costs.is_preview):
        done = len(costs.job.epoch_ends) if periodic.in_epochs else measured.timeline.iterations
        has_run = done >= (periodic.due or periodic.every)
        if periodic.due and not has_run and _is_beyond_job(periodic, costs.job):
            return True
    is_seen = phase not in ("validation", "checkpoint") or costs.recurring[phase].seconds
    # A checkpoint that only another rank saves is not seen here, so it is listed as not reached.
    return bool(has_run and is_seen)


def _is_beyond_job(periodic: Periodic, job: JobShape) -> bool:
    if periodic.in_epochs:
        return (periodic.due or 0) > (job.outline.epochs or math.inf)
    return (periodic.due or 0) > (job.total_iterations or math.inf) + 1


def _describe_period(periodic: Periodic) -> str:
    if not periodic.in_epochs:
        return every(round(periodic.every))
    if periodic.every == 1:
        return "every epoch"
    return f"every {count(round(periodic.every), 'epoch')}"


def _measure_error(costs: Costs) -> float:
    """Twice the standard error of an ordinary iteration's price, as a share of it."""
    noise = measure_noise(costs.steady.sum(axis=1))
    if noise is None:
        return SINGLE_TIMING_ERROR
    return min(_MOST_ERROR, math.hypot(noise.margin, _LEAST_STEADY_ERROR))


def _measure_start(measured: MeasuredProcess, costs: Costs) -> float:
    """The setup, and what the first iteration spends on warming up or compiling."""
    first = measured.timeline.phase_seconds()[list(STEADY)].to_numpy(float)[0].sum()
    warm_up = max(0.0, float(first) - float(costs.steady.sum(axis=1).mean()))
    return (measured.setup_seconds or 0.0) + warm_up


def _spread(value: float, error: float) -> Range:
    return Range(value, value - error, value + error)
