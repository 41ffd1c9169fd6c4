"""Assembles the report of one run of a command."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import ProfilerError
from ..store.records import Caution, Launch, ProcessNote
from ..store.run import Process, Repeat
from ..traces import tabulate_operators
from .cautions import find_cautions
from .lines import hottest_lines
from .memory import measure_memory
from .modules import measure_modules
from .report import Environment, Instruments, Rank, Report
from .splits import split_window
from .subject import Subject


class NoTrainingError(ProfilerError):
    def __init__(self) -> None:
        super().__init__(
            "No training was seen: nothing updated a weight with PyTorch. Check the command, or "
            "mark iterations with step() inside trainprof.profiler.profile()."
        )


@dataclass(frozen=True)
class Analysis:
    report: Report
    subject: Subject  # the process that the report describes: the lowest rank that trained
    peers: list[Subject]  # every process that trained, by rank


def analyse(repeat: Repeat) -> Analysis:
    subjects = [Subject(process) for process in repeat.processes or [_absent(repeat.launches[0])]]
    subjects.sort(key=lambda each: (each.process.about.rank or 0, -each.timeline.iterations))
    peers = [each for each in subjects if each.timeline.iterations]
    subject = (peers or subjects)[0]
    if not peers and subject.has_finished:
        raise NoTrainingError

    process, sampled, traced = subject.process, subject.sampled, subject.traced
    warnings = [*_explain_ending(repeat.launches), *find_cautions(subject)]
    report = Report(
        complete=not any(each.id in ("incomplete", "capture-fault") for each in warnings),
        exit_code=process.launch.exit_code,
        iterations=subject.timeline.iterations,
        setup_seconds=subject.setup_seconds,
        window=subject.window,
        whole_run=subject.whole_run,
        ranks=[_describe_rank(each) for each in peers if each.process.about.rank is not None]
        or [_describe_rank(subject)],
        warnings=warnings,
        lines=hottest_lines([*sampled.window, *sampled.setup], subject.code),
        operators=tabulate_operators(traced.trace, traced.phases) if traced else None,
        modules=measure_modules(subject),
        memory=measure_memory(subject),
        instruments=Instruments(
            samples=sampled.count,
            dropped_samples=sampled.dropped,
            traced_iterations=len(subject.disturbed),
            own_seconds=subject.timeline.overhead_seconds,
        ),
        environment=_describe_environment(process),
    )
    return Analysis(report, subject, peers)


def _absent(launch: Launch) -> Process:
    """Stands for a trainer that died before it recorded anything."""
    about = ProcessNote(0, 0, None, None, "", "", 0, {}, "", [], None)
    return Process(Path(os.devnull, "absent"), launch, about, [])


def _explain_ending(launches: list[Launch]) -> list[Caution]:
    for launch in launches:
        if launch.exit_code is None:
            reason = "is still going, or its launcher was killed"
        elif launch.exit_code or launch.interrupted:
            how = "was interrupted" if launch.interrupted else "failed"
            reason = f"{how} (exit code {launch.exit_code})"
        else:
            continue
        return [Caution("incomplete", f"The run {reason}. The figures cover what it recorded.")]
    return []


def _describe_rank(subject: Subject) -> Rank:
    window = split_window(subject.timeline, *subject.bounds, samples=[])
    return Rank(subject.process.about.rank or 0, subject.timeline.iterations, window)


def _describe_environment(process: Process) -> Environment:
    launch, about = process.launch, process.about
    return Environment(
        command=launch.command,
        directory=launch.directory,
        created=launch.created,
        machine=launch.machine,
        python=about.python or None,
        torch=about.torch or None,
        torch_threads=about.torch_threads or None,
        devices=process.facts.get("devices", []),
        variables=about.variables,
    )
