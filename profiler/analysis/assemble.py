"""Assembles the report of one run of a command."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..errors import ProfilerError
from ..store.private import make_runnable
from ..store.records import ATTACHED, CAPTURED, Launch, ProcessNote, ReportWarning
from ..store.run import Process, Repeat
from ..traces import tabulate_kernels, tabulate_operators
from .compute.breakdown import Breakdown, measure_efficiency
from .compute.what_if import describe_device
from .costs import Costs, count_occasions, measure_costs
from .details import Details, gather_details
from .estimate import EstimatedProcess
from .forecast import make_forecast
from .measured import MeasuredProcess
from .memory.footprints import measure_memory, measure_peak
from .memory.peak import Peak
from .rehearsal import describe_rehearsal
from .samples.lines import hottest_lines
from .samples.placement import Sample, scale_samples
from .samples.sampled import Sampled
from .schema import Environment, Instruments, Rank, Report, Split
from .timeline.labels import sum_phases
from .timeline.splits import list_known_phases, split_job, split_window, sum_communication
from .warnings import find_warnings
from .workload import measure_throughput

_MOST_NAMED_RANKS = 8


class NoTrainingError(ProfilerError):
    def __init__(self) -> None:
        super().__init__(
            "No training was seen: nothing updated a weight with PyTorch. Check the command, or "
            "mark iterations with step() inside trainprof.profiler.profile()."
        )


@dataclass(frozen=True)
class Analysis:
    report: Report
    measured: MeasuredProcess  # the process that the report describes: as a rule, rank 0
    peers: list[MeasuredProcess]  # every process that trained, by rank
    costs: Costs
    compute: Breakdown
    peak: Peak | None  # of memory, in a traced iteration
    job_samples: list[Sample] | None  # a rehearsal's, scaled to the seconds in `costs`

    @cached_property
    def sampled(self) -> Sampled:
        """The samples as the reports show them."""
        return replace(self.measured.sampled, job=self.job_samples)

    @cached_property
    def details(self) -> Details:
        return gather_details(self.report, self.measured, self.sampled, self.compute)


def analyse(repeat: Repeat) -> Analysis:
    launch = repeat.launches[0]
    kind = EstimatedProcess if launch.origin == ATTACHED else MeasuredProcess
    processes = [kind(process) for process in repeat.processes or [_make_empty_process(launch)]]
    peers = _choose_peers(processes)
    if peers:  # the lowest rank among those that got furthest into the window
        measured = max(peers, key=lambda each: each.bounds[1])
    else:
        measured = max(processes, key=lambda each: len(each.timeline.label_of))
    noted = (warning for each in repeat.launches for warning in each.warnings)
    incomplete = [warning for warning in noted if warning.id == "incomplete"]
    if not peers and measured.has_finished:
        raise ProfilerError(incomplete[0].message) if incomplete else NoTrainingError()

    process, traced = measured.process, measured.traced
    warnings = [
        *(incomplete[:1] or _explain_ending(repeat.launches)),
        *_find_missing_ranks(peers),
        *(each for each in find_warnings(measured) if each not in incomplete),
    ]
    costs, compute = measure_costs(measured), Breakdown(measured)
    rehearsal = describe_rehearsal(measured, costs.job)
    job, job_samples = _describe_job(measured, costs)
    sampled = replace(measured.sampled, job=job_samples)
    peak = measure_peak(measured, compute)
    report = Report(
        origin=process.launch.origin,
        is_preview=process.launch.preview,
        complete=not any(each.id in ("incomplete", "capture-fault") for each in warnings),
        exit_code=next(
            (x.exit_code for x in repeat.launches if x.exit_code), process.launch.exit_code
        ),
        iterations=measured.timeline.iterations,
        setup_seconds=measured.setup_seconds,
        window=measured.window,
        whole_run=measured.whole_run,
        job=job,
        occasions=count_occasions(measured, costs),
        throughput=measure_throughput(measured, len(peers)),
        efficiency=measure_efficiency(measured, compute.ledger),
        forecast=make_forecast(measured, costs, peers, rehearsal.not_seen if rehearsal else []),
        rehearsal=rehearsal,
        device=describe_device(measured, costs),
        ranks=[_describe_rank(each) for each in peers],
        warnings=warnings,
        lines=hottest_lines([*sampled.loop, *sampled.setup, *sampled.ending], measured.code),
        operators=tabulate_operators(traced.trace, traced.phases) if traced else None,
        kernels=tabulate_kernels(traced.trace, traced.phases) or None if traced else None,
        modules=compute.modules,
        module_kinds=compute.module_kinds,
        memory=measure_memory(measured, peak),
        instruments=Instruments(
            samples=sampled.count,
            dropped_samples=sampled.dropped,
            traced_iterations=measured.traced_count,
            audited_iterations=len(measured.disturbed) - measured.traced_count,
            own_seconds=measured.timeline.overhead_seconds,
        ),
        environment=_describe_environment(process),
    )
    return Analysis(report, measured, peers, costs, compute, peak, job_samples)


def _describe_job(
    measured: MeasuredProcess, costs: Costs
) -> tuple[Split | None, list[Sample] | None]:
    """A rehearsed job's split and samples. Both add up to the costs that price its findings."""
    job = measured.rehearsed
    if job is None or not any(costs.seconds.values()):
        return None, None
    scale = job.iterations / measured.timeline.iterations
    seconds = {label: each * scale for label, each in costs.seconds.items()}
    samples = scale_samples(measured.sampled.loop, sum_phases(seconds))
    return split_job(seconds, job.iterations, list_known_phases(job.reached_end), samples), samples


def _make_empty_process(launch: Launch) -> Process:
    """Stands for a trainer that died before it recorded anything."""
    return Process(Path(os.devnull, "absent"), launch, ProcessNote(0), [])


def _explain_ending(launches: list[Launch]) -> list[ReportWarning]:
    for launch in launches:
        if launch.origin != CAPTURED:
            continue
        if launch.exit_code is None:
            reason = "is still going, or its launcher was killed"
        elif launch.exit_code or launch.interrupted:
            how = "was interrupted" if launch.interrupted else "failed"
            reason = f"{how} (exit code {launch.exit_code})"
        else:
            continue
        return [
            ReportWarning("incomplete", f"The run {reason}. The figures cover what it recorded.")
        ]
    return []


def _describe_environment(process: Process) -> Environment:
    launch, about = process.launch, process.about
    return Environment(
        command=launch.command,
        directory=launch.directory,
        created=launch.created,
        machine=launch.machine,
        python=about.python,
        torch=about.torch,
        torch_threads=about.torch_threads,
        devices=process.facts.get("devices", []),
        variables=about.variables,
        runnable=make_runnable(launch.hidden, launch.command),
    )


def _choose_peers(processes: list[MeasuredProcess]) -> list[MeasuredProcess]:
    """For each rank, its process with the most iterations: a job may have been restarted."""
    longest: dict[int, MeasuredProcess] = {}
    for measured in sorted(processes, key=lambda each: -each.timeline.iterations):
        longest.setdefault(measured.process.about.rank or 0, measured)
    return [longest[rank] for rank in sorted(longest) if longest[rank].timeline.iterations]


def _describe_rank(measured: MeasuredProcess) -> Rank:
    process = measured.process
    window = split_window(measured.timeline, *measured.bounds, samples=[])
    has_ranks = (process.about.world_size or 1) > 1
    return Rank(
        rank=process.about.rank or 0,
        host=process.launch.machine.host,
        iterations=measured.timeline.iterations,
        communication_seconds=sum_communication(window) if has_ranks else None,
        window=window,
    )


def _find_missing_ranks(peers: list[MeasuredProcess]) -> list[ReportWarning]:
    size = max((each.process.about.world_size or 1 for each in peers), default=1)
    present = {each.process.about.rank or 0 for each in peers}
    if len(present) >= size or not peers:
        return []
    searched = range(min(size, len(present) + _MOST_NAMED_RANKS))
    missing = [str(rank) for rank in searched if rank not in present]
    more = ", ..." if len(missing) < size - len(present) else ""
    message = (
        f"Only {len(present)} of {size} ranks have records here (missing: {', '.join(missing)}"
        f"{more}). If other nodes wrote folders of their own, copy them into this one."
    )
    return [ReportWarning("missing-ranks", message)]
