"""Assembles the report of one run of a command."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..errors import ProfilerError
from ..inside.phases import PHASES
from ..store.private import make_runnable
from ..store.records import ATTACHED, CAPTURED, Launch, ProcessNote, ReportWarning
from ..store.run import Process, Repeat
from ..traces import tabulate_kernels, tabulate_operators
from .compute.breakdown import Breakdown
from .compute.device_use import describe_device
from .compute.efficiency import measure_efficiency
from .costs import Costs, count_occasions, measure_costs
from .details import Details, gather_details
from .estimate import EstimatedProcess
from .forecast import make_forecast
from .measured import MeasuredProcess
from .memory.footprints import measure_memory, measure_peak
from .memory.peak import Peak
from .ranks import choose_main, choose_peers, describe_rank, find_missing_ranks
from .rehearsal import describe_rehearsal, has_reached_end
from .samples.lines import hottest_lines
from .samples.placement import scale_samples
from .samples.sampled import Sampled
from .schema import Environment, Instruments, Report, Split
from .timeline.labels import Label
from .timeline.splits import split_job
from .warnings import find_warnings
from .workload import measure_throughput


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

    @cached_property
    def sampled(self) -> Sampled:
        """As the reports show them."""
        return _price_samples(self.measured, self.costs)

    @cached_property
    def details(self) -> Details:
        return gather_details(self.report, self.measured, self.sampled, self.compute)


def analyse(repeat: Repeat) -> Analysis:
    kind = EstimatedProcess if repeat.launches[0].origin == ATTACHED else MeasuredProcess
    processes = [kind(process) for process in repeat.processes or [_absent(repeat.launches[0])]]
    peers = choose_peers(processes)
    # Failing that, the process that got furthest.
    measured = (
        choose_main(peers) if peers else max(processes, key=lambda s: len(s.timeline.label_of))
    )
    losses = [x for launch in repeat.launches for x in launch.warnings if x.id == "incomplete"]
    if not peers and measured.has_finished:
        raise ProfilerError(losses[0].message) if losses else NoTrainingError()

    process, traced = measured.process, measured.traced
    warnings = [
        *(losses[:1] or _explain_ending(repeat.launches)),
        *find_missing_ranks(peers),
        *(each for each in find_warnings(measured) if each not in losses),
    ]
    costs, compute = measure_costs(measured), Breakdown(measured)
    rehearsal, sampled = describe_rehearsal(measured, costs.job), _price_samples(measured, costs)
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
        job=_describe_job(measured, costs, sampled),
        occasions=count_occasions(measured, costs),
        throughput=measure_throughput(measured, len(peers)),
        efficiency=measure_efficiency(measured, compute.ledger),
        forecast=make_forecast(measured, costs, peers, rehearsal.not_seen if rehearsal else []),
        rehearsal=rehearsal,
        device=describe_device(measured, costs),
        ranks=[describe_rank(each) for each in peers],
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
    return Analysis(report, measured, peers, costs, compute, peak)


def _price_job(measured: MeasuredProcess, costs: Costs) -> dict[Label, float]:
    if measured.rehearsed is None:
        return {}
    scale = measured.rehearsed.iterations / measured.timeline.iterations
    return {label: seconds * scale for label, seconds in costs.seconds.items()}


def _price_samples(measured: MeasuredProcess, costs: Costs) -> Sampled:
    """A job's add up to the seconds that its findings are priced by."""
    sampled, phases = measured.sampled, dict.fromkeys(PHASES, 0.0)
    for label, seconds in _price_job(measured, costs).items():
        phases[label.phase] += seconds
    return replace(
        sampled, job=scale_samples(sampled.loop, phases) if any(phases.values()) else None
    )


def _describe_job(measured: MeasuredProcess, costs: Costs, sampled: Sampled) -> Split | None:
    if measured.rehearsed is None or sampled.job is None:
        return None
    known = [x for x in PHASES if x != "data"] if has_reached_end(measured) else ["other"]
    return split_job(_price_job(measured, costs), measured.rehearsed.iterations, known, sampled.job)


def _absent(launch: Launch) -> Process:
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
