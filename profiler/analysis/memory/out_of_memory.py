"""Explains a run that ran out of memory: the phase, the line, what was held, and the cures."""

import re
from collections import Counter

import numpy as np

from ... import units
from ...inside import protocol
from ...inside.phases import find_library_phase
from ...inside.protocol import Stack
from ...store.facts import HeldTensors, MemoryFailure, convert_fact
from ...store.records import Site
from ...store.resource_log import Kills
from ..measured import MeasuredProcess
from ..resource_use import ResourceLog
from ..samples.sampled import SETUP
from ..schema import Footprint, MemoryCure, MemorySplit, OutOfMemory, PeakLine
from ..timeline.labels import Label
from ..timeline.timeline import find_calls_of
from .blocks import GRADIENT, SAVED, STATE, WEIGHT
from .peak import MOST_PEAK_LINES

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}
_REQUESTED_SIZE = re.compile(rf"allocate (\d+(?:\.\d+)?) ({'|'.join(_UNITS)})")
_DEVICE_ERROR = re.compile(r"CUDA|HIP|MPS|XPU|CUBLAS|CUDNN")
_LOSS_FUNCTION = re.compile("cross_entropy|nll_loss|log_softmax|kl_div")
_SIGKILL_EXIT_CODE = 137

_LOOP_KINDS = (protocol.FETCH, protocol.FORWARD, protocol.BACKWARD, protocol.OPTIMIZER)
_MOST_CHECKPOINTED_LAYERS = 3
_LOSS_CHUNKS = 8
_LEAST_CURE_SHARE = 0.05  # of what the best cure saves


def explain_out_of_memory(
    measured: MeasuredProcess, usage: ResourceLog, split: MemorySplit, workers: Footprint | None
) -> OutOfMemory | None:
    failure = _find_failure(measured, usage)
    if failure is None:
        return None
    label, iteration = _locate(measured, failure.stack)
    frame = measured.code.user_frame(failure.stack)
    where = frame and measured.code.where(frame)
    request = _REQUESTED_SIZE.search(failure.message)
    requested = round(float(request[1]) * _UNITS[request[2]]) if request else None
    memory = "device" if _DEVICE_ERROR.search(failure.message) else "host"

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
    is_at_loss = any(_LOSS_FUNCTION.search(function) for _, _, function in failure.stack[-3:])
    cures = _list_cures(measured, requested or 0, is_at_loss, workers if memory == "host" else None)
    return OutOfMemory(
        memory, label.phase, part, iteration, where, source, requested, message, cures
    )


def _find_failure(measured: MeasuredProcess, usage: ResourceLog) -> MemoryFailure | None:
    process = measured.process
    launch, was_killed = process.launch, bool(usage.rows_of(Kills))
    if failure := measured.fact("out_of_memory", MemoryFailure):
        # A worker can die for other reasons, and an interactive prompt survives the error.
        is_doubtful = "DataLoader worker" in failure.message and not was_killed
        return None if is_doubtful or launch.exit_code == 0 else failure
    # A launcher such as torchrun exits with a code of its own when one of its ranks is killed.
    is_cut_off = launch.exit_code == _SIGKILL_EXIT_CODE or (
        launch.exit_code == 1 and protocol.ENDED not in process.stages
    )
    if not was_killed or not is_cut_off or launch.interrupted:
        return None
    places = [value for name, value in process.facts.items() if name.startswith("place:")]
    stack = process.facts.get("peak_stack") or (places[-1] if places else ())
    return MemoryFailure("", convert_fact(stack, Stack) or ())


def _locate(measured: MeasuredProcess, stack: Stack) -> tuple[Label, int]:
    """The failure's label and iteration.

    The label comes from the stack, because the error left every marked call on its way up.
    """
    timeline = measured.timeline
    found = [Label(*x) for file, _, function in stack if (x := find_library_phase(file, function))]
    # The outermost frame decides, since loading and backward call modules too. The exception is the
    # optimizer, whose closure runs the forward and backward passes.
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
    is_in_next_iteration = label.phase in ("data", "compute")
    return label, timeline.iterations + 1 if is_in_next_iteration else timeline.iterations


def _latest_call(measured: MeasuredProcess) -> tuple[Site, bool] | None:
    """The last fetch, pass or step that began, and whether it was part of a validation."""
    timeline, codes = measured.timeline, measured.timeline.marks.codes
    origins = find_calls_of(measured.process.sites, *_LOOP_KINDS)
    places = np.flatnonzero(np.isin(codes, list(origins)))
    if not len(places):
        return None
    site = origins[int(codes[places[-1]])]
    same = [code for code, each in origins.items() if each is site]
    first = int(np.flatnonzero(np.isin(codes, same))[0])
    if timeline.cuts[0] <= first < timeline.cuts[max(0, timeline.iterations - 1)]:
        return site, timeline.labels[timeline.label_of[first]].phase == "validation"
    if site.kind == protocol.FORWARD:
        return site, bool(timeline.iterations) and not (site.grad and site.training)
    is_new_loader = site.kind == protocol.FETCH and first >= timeline.cuts[-1] - 1
    return site, timeline.iterations > 1 and is_new_loader


def list_held(measured: MeasuredProcess, split: MemorySplit) -> list[PeakLine]:
    """What held memory as the error was raised. A layer is named by the line of its `forward`."""
    held = measured.fact("held", list[HeldTensors]) or []
    lines = [
        PeakLine(
            x.place and measured.code.where(x.place), x.kind, x.bytes, x.layer, x.shape, x.dtype
        )
        for x in held
    ]
    sizes = split.parameters_bytes, split.gradients_bytes, split.optimizer_bytes
    kinds = zip((WEIGHT, GRADIENT, STATE), sizes, strict=True)
    lines += [PeakLine(None, kind, size) for kind, size in kinds if size and held]
    return sorted(lines, key=lambda each: -each.bytes)[:MOST_PEAK_LINES]


def _list_cures(
    measured: MeasuredProcess, requested: int, is_at_loss: bool, workers: Footprint | None
) -> list[MemoryCure]:
    """The cures that change training least come first. The failed request counts as held."""
    held = measured.fact("held", list[HeldTensors]) or []
    whole = sum(each.bytes for each in held) + requested
    layers = Counter[str]()
    for each in held:
        if each.kind == SAVED and each.layer and not each.is_loss:
            layers[each.layer] += each.bytes
    top = dict(layers.most_common(_MOST_CHECKPOINTED_LAYERS))
    at_loss = sum(each.bytes for each in held if each.is_loss) + (requested if is_at_loss else 0)
    saved_by_chunks = at_loss - at_loss // _LOSS_CHUNKS
    in_fp32 = sum(each.bytes for each in held if each.dtype == "float32")
    saved_by_autocast = (in_fp32 + requested) // 2 if in_fp32 else 0
    cures = [
        ("workers", "Use half as many loader workers", workers.peak_bytes // 2 if workers else 0),
        ("accumulation", "Halve the batch, and accumulate two for an update", whole // 2),
        ("chunked-loss", f"Compute the loss in {_LOSS_CHUNKS} chunks", saved_by_chunks),
        ("checkpointing", f"Checkpoint {', '.join(top)}", sum(top.values())),
        ("16-bits", "Run the forward pass under autocast", saved_by_autocast),
    ]
    least = max(1, _LEAST_CURE_SHARE * max(size for _, _, size in cures))
    return [MemoryCure(*each) for each in cures if each[2] >= least]
