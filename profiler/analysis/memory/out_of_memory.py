"""Explains a run that died for want of memory: the phase, the line, and what was held."""

import re

import numpy as np

from ... import units
from ...inside import protocol
from ...inside.phases import find_library_phase
from ...inside.protocol import Stack
from ...store.facts import Failure, convert_fact
from ...store.records import Site
from ...store.resource_log import Kills
from ..measured import MeasuredProcess
from ..resource_use import Usage
from ..samples.sampled import SETUP
from ..schema import Footprint, MemorySplit, OutOfMemory
from ..timeline.labels import Label
from .cures import list_cures

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}
_REQUEST = re.compile(rf"allocate (\d+(?:\.\d+)?) ({'|'.join(_UNITS)})")
_ON_DEVICE = re.compile(r"CUDA|HIP|MPS|XPU|CUBLAS|CUDNN")
_LOSS = re.compile("cross_entropy|nll_loss|log_softmax|kl_div")
_KILLED_BY_SIGNAL = 137

_LOOP_KINDS = (protocol.FETCH, protocol.FORWARD, protocol.BACKWARD, protocol.OPTIMIZER)


def explain_out_of_memory(
    measured: MeasuredProcess, usage: Usage, split: MemorySplit, workers: Footprint | None
) -> OutOfMemory | None:
    failure = _find_failure(measured, usage)
    if failure is None:
        return None
    label, iteration = _locate(measured, failure.stack)
    frame = measured.code.user_frame(failure.stack)
    where = frame and measured.code.where(frame)
    request = _REQUEST.search(failure.message)
    requested = round(float(request[1]) * _UNITS[request[2]]) if request else None
    memory = "device" if _ON_DEVICE.search(failure.message) else "host"

    doing = f"{label.phase} ({label.part})" if label.part else label.phase
    when = f"{doing}, in iteration {iteration}" if iteration else "the setup"
    message = f"The run ran out of {memory} memory in {when}"
    message += f", at {where}" if where else ""
    message += f", asking for {units.size(requested)}." if requested else "."
    if not failure.message:
        message += " The system killed it, so this is where its memory was last seen to grow."
    sizes = {
        "parameters": split.parameters_bytes,
        "gradients": split.gradients_bytes,
        "optimizer state": split.optimizer_bytes,
        "activations": split.activations_bytes,
    }
    if held := [f"{units.size(size)} of {name}" for name, size in sizes.items() if size]:
        message += f" It held {', '.join(held)}."
    source = frame and measured.code.source(frame)
    part = label.part or None
    is_at_loss = any(_LOSS.search(function) for _, _, function in failure.stack[-3:])
    cures = list_cures(measured, requested or 0, is_at_loss, workers if memory == "host" else None)
    return OutOfMemory(
        memory, label.phase, part, iteration, where, source, requested, message, cures
    )


def _find_failure(measured: MeasuredProcess, usage: Usage) -> Failure | None:
    process = measured.process
    launch, was_killed = process.launch, bool(usage.rows_of(Kills))
    if failure := convert_fact(process.facts.get("out_of_memory"), Failure):
        # A worker may die of many things, and a prompt remembers errors that ended nothing.
        is_doubtful = "DataLoader worker" in failure.message and not was_killed
        return None if is_doubtful or launch.exit_code == 0 else failure
    # A launcher such as torchrun exits with a code of its own when one of its ranks is killed.
    is_cut_off = launch.exit_code == _KILLED_BY_SIGNAL or (
        launch.exit_code == 1 and protocol.ENDED not in process.stages
    )
    if not was_killed or not is_cut_off or launch.interrupted:
        return None
    places = [value for name, value in process.facts.items() if name.startswith("place:")]
    stack = process.facts.get("peak_stack") or (places[-1] if places else ())
    return Failure("", convert_fact(stack, Stack) or ())


def _locate(measured: MeasuredProcess, stack: Stack) -> tuple[Label, int]:
    """The phase comes from the stack, since the clock's calls were all left as the error rose."""
    timeline = measured.timeline
    found = [Label(*x) for file, _, function in stack if (x := find_library_phase(file, function))]
    # A transform or a recomputed block is a module too, but a closure's passes are not the step's.
    label = next((each for each in found if each.part != "optimizer"), found[0] if found else None)
    latest = _latest_call(measured)
    if latest is None:
        return (Label(SETUP), 0) if label is None or not label.part else (label, 1)
    site, is_validation = latest
    if is_validation and (label is None or label.phase == "data" or label.part == "forward"):
        part = (label.part or label.phase) if label else ""
        return Label("validation", part), timeline.iterations
    if label is None:
        is_between = site.kind == protocol.OPTIMIZER
        label = Label("other") if is_between else Label("compute")
    is_after_update = label.phase not in ("data", "compute")
    return label, timeline.iterations + (not is_after_update)


def _latest_call(measured: MeasuredProcess) -> tuple[Site, bool] | None:
    """The last fetch, pass or step that began, and whether it was part of a validation."""
    timeline, sites = measured.timeline, measured.process.sites
    origins = {code: sites.get(site.origin or code, site) for code, site in sites.items()}
    codes = timeline.marks.codes
    wanted = [code for code, site in origins.items() if site.kind in _LOOP_KINDS]
    places = np.flatnonzero(np.isin(codes, wanted))
    if not len(places):
        return None
    site = origins[int(codes[places[-1]])]
    same = [code for code, each in origins.items() if each is site]
    first = int(np.flatnonzero(np.isin(codes, same))[0])
    if first < timeline.cuts[max(0, timeline.iterations - 1)] and first >= timeline.cuts[0]:
        return site, timeline.labels[timeline.label_of[first]].phase == "validation"
    if site.kind == protocol.FORWARD:
        return site, bool(timeline.iterations) and not (site.grad and site.training)
    is_new_loader = site.kind == protocol.FETCH and first >= timeline.cuts[-1] - 1
    return site, timeline.iterations > 1 and is_new_loader
