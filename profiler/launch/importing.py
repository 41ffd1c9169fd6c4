"""Turns torch.profiler traces into a run, with the same records that capture would have written."""

import gzip
import io
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..errors import ProfilerError
from ..inside import protocol
from ..inside.hiding.trace import hide_trace
from ..inside.journal import pack_marks
from ..store import folder as layout
from ..store.records import (
    IMPORTED,
    AnyNote,
    Fact,
    Machine,
    ProcessNote,
    Site,
    TraceEnd,
    WarningNote,
)
from ..traces import Timeline, Trace, read_trace, split_steps
from ..traces.files import read_blocks
from .resources.machine import describe_launch, printable

_STEP_WARNINGS = {
    "Optimizer.step": "The trace has no ProfilerStep, so iterations were told from its updates.",
    "whole trace": "The trace has no ProfilerStep and no update, so it counts as one iteration.",
}


def find_traces(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise ProfilerError(f"{path} does not exist. Give a trace file, or a folder of them.")
        inside = (
            [*path.glob("[!.]*.json"), *path.glob("[!.]*.json.gz")] if path.is_dir() else [path]
        )
        if not inside:
            raise ProfilerError(f"{path} holds no .json or .json.gz file. Give the traces' folder.")
        files += sorted(inside)
    return files


def import_traces(files: Sequence[Path], run: Path, keep_text: bool = False) -> None:
    """Each file becomes one rank of one launch."""
    launch = describe_launch([], keep_text)
    launch.command = [printable(file.name) for file in files]
    launch.origin, launch.directory, launch.started_ns = IMPORTED, "", 0
    launch.machine = Machine()  # A trace does not say where it was recorded.
    folder = layout.create_launch(run, launch)
    seen: dict[int, Path] = {}
    for number, file in enumerate(files):
        copy = folder / "trace"
        trace = _copy_trace(file, copy, keep_text)
        rank = number if trace.rank is None else trace.rank
        if rank in seen:
            raise ProfilerError(
                f"{seen[rank]} and {file} are both of rank {rank}. Import each on its own, and "
                "use `trainprof compare` on the two runs."
            )
        seen[rank] = file
        about = ProcessNote(rank, rank=rank, world_size=trace.world_size)
        _store_trace(trace, about, folder / str(rank))
        copy.rename(folder / f"{rank}{layout.OPERATORS_SUFFIX}")


def _copy_trace(file: Path, copy: Path, keep_text: bool) -> Trace:
    if keep_text:
        trace = read_trace(file)
        shutil.copyfile(file, copy)
        return trace
    try:
        with copy.open("wb") as raw, io.BufferedWriter(gzip.GzipFile("", "wb", 1, raw)) as output:
            output.writelines(hide_trace(read_blocks(file)))
        return read_trace(copy)
    except (ValueError, RecursionError, ProfilerError) as error:
        read_trace(file)  # If the file itself is bad, this raises the clearer error.
        raise ProfilerError(
            f"The labels of {file} cannot be hidden ({error}). Import it with --keep-text."
        ) from error


def _store_trace(trace: Trace, about: ProcessNote, stem: Path) -> None:
    timeline = split_steps(trace)
    marks, sites = _mark_steps(timeline)
    notes: list[AnyNote] = [about, *sites, TraceEnd(len(timeline.steps), 0, marks[-1])]
    if timeline.source in _STEP_WARNINGS:
        notes.append(WarningNote("inferred-steps", _STEP_WARNINGS[timeline.source]))
    if len(trace.device):
        notes.append(Fact("devices", [trace.backend]))
    if trace.unread or (len(trace.runtime) and not len(trace.device)):
        message = "The trace may lack some or all of a device's work, so times may be the host's."
        if trace.unread:
            message += f" Events of these kinds were not read: {', '.join(trace.unread)}."
        notes.append(WarningNote("unread-device", message))
    layout.write_notes(stem.with_suffix(".notes"), notes)
    layout.write_atomically(stem.with_suffix(".marks"), pack_marks(marks))


def _mark_steps(timeline: Timeline) -> tuple[list[int], list[Site]]:
    between_steps = Site(protocol.FIRST_SITE, protocol.OVERHEAD)
    sites: dict[tuple[str, str], Site] = {}
    marks: list[int] = []
    for step in timeline.steps:
        if marks:
            marks += (between_steps.code, marks[-1], protocol.EXIT, round(step.start * 1e9))
        for start, end, phase, part in step.spans:
            site = Site(between_steps.code + 1 + len(sites), protocol.SPAN, part or "", phase)
            code = sites.setdefault((phase, site.name), site).code
            marks += (code, round(start * 1e9), protocol.EXIT, round(end * 1e9))
        marks += (protocol.STEP, round(step.end * 1e9))
    return marks, [between_steps, *sites.values()]
