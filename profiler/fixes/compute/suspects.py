"""Lists the run's time by the user's stacks, less the arithmetic that runs at a healthy rate.

`hot_line.py` searches the list. Compute comes from the trace, and other phases from the samples.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...analysis.compute.ledger import ComputeCost
from ...analysis.samples.loading import is_in_loader, name_loading_part
from ...analysis.samples.placement import Sample
from ...analysis.schema import ModuleTime
from ...analysis.timeline.labels import COMMUNICATION, LOSS_AND_REST, OPTIMIZER, WORKER_START
from ...changes.project import Frame
from ...inside.phases import CLAIMS, STEADY
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.device_trace import device_busy_share
from ..common.effects import sum_phase, sum_seconds
from ..common.loaders import LoaderUse
from ..common.operator_kinds import name_family
from ..fix import under_lines
from ..loading.overlap import waits_only_for_handover
from ..loading.resize_offline import is_image_work

PANDAS = "pandas"
MANY_CALLS = 8  # A line or a module that runs this often in an iteration is in a loop.

_MANY_OPERATORS = 40  # on one line, in an iteration
_SMALL_OPERATOR_SECONDS = 200e-6  # A briefer operator is mostly the cost of calling it.
_LINES_PER_OPERATOR = 4  # Tracing adds as much to this many runs of a line as to one operator.
# Poor rates, as shares of the roofline. That is set by large products, which few layers come near.
_POOR_PRODUCTS = 0.05
_POOR_STREAMING = 0.1
_POOR_REPEATS = 0.2  # of the peak, since each call reads the weights again
_LEAST_SHARE_OF_CORES = 0.8  # If other programs leave the job less, every rate looks poor.
_RARE_FACTOR = 3  # An iteration with this many times the window's `other` holds rare work.
_LIBRARY_PARTS = (OPTIMIZER.part, COMMUNICATION.part, WORKER_START.part)
# These are slow for their bytes on any machine, and have no cure.
_ORDINARY_FAMILIES = ("losses and softmax", "dropout", "activations", "normalisation")

# For each module that a loop repeats: it with the modules that it calls, and what they all cost.
_Repeats = dict[str, tuple[list[ModuleTime], ComputeCost]]


class Suspect(NamedTuple):
    sample: Sample  # Its seconds are over the whole run.
    usage: ComputeCost | None = None  # from the trace
    layer: str | None = None  # the class, where the time is in a library's layers or transforms
    is_repeated: bool = False  # The line calls one module many times.


def list_suspects(case: Case) -> list[Suspect]:
    samples = [
        *_scale_to_run(case, "other"),
        *_list_unsampled(case),
        *(x for phase in CLAIMS for x in _scale_to_run(case, phase)),
        *(x for x in _scale_to_run(case, "validation") if x.part not in ("forward", "data")),
    ]
    if not case.loaders:
        samples += _scale_to_run(case, "data")
    if not case.analysis.compute.lines:
        samples += [x for x in _scale_to_run(case, "compute") if _is_not_torch(x)]
    loading = [each for loader in case.loaders for each in _list_loading(case, loader)]
    repeats = _find_repeats(case)
    layers = [*_list_repeats(case, repeats), *_list_layers(case, repeats)]
    return [*map(Suspect, samples), *loading, *layers, *_list_lines(case, repeats)]


def _scale_to_run(case: Case, phase: str) -> list[Sample]:
    """The phase's samples, with their seconds scaled from the window to the whole run.

    A steady phase may hold work that the window did not see, so it is scaled only by iterations.
    """
    samples, window = case.samples(phase), case.measured.window
    scale = sum_phase(case.costs, phase) / (sum_seconds(samples) or math.inf)
    if phase in STEADY and case.measured.rehearsed is None:
        scale = min(scale, case.iterations / (window.iterations or math.inf))
    elif phase not in STEADY and case.recurrence(phase).is_final:
        return []
    return [each._replace(seconds=each.seconds * scale) for each in samples]


def _list_loading(case: Case, loader: LoaderUse) -> list[Suspect]:
    """The wait is shared out by what the loader was doing, in the loop or in its workers."""
    whole = sum_seconds(loader.samples)
    if loader.settings.workers and waits_only_for_handover(case, loader):
        return []
    scale = case.costs.get(loader.wait, 0.0) / (whole or math.inf)
    named = ((each, _name_step(case, loader, each)) for each in loader.samples)
    return [
        Suspect(each._replace(seconds=each.seconds * scale), layer=name)
        for each, name in named
        if name or _is_in_dataset(case, each.stack)
    ]


def _name_step(case: Case, loader: LoaderUse, sample: Sample) -> str | None:
    """The name of the sample's transform, or pandas. Each is one cause on however many lines."""
    files = " ".join(file for file, _, _ in sample.stack).replace("\\", "/")
    if "/pandas/core/" in files and "/pandas/io/" not in files:
        return PANDAS
    part = name_loading_part(sample.stack)
    is_transform = any(each.startswith(f"{part}(") for each in loader.dataset.transforms)
    return part if is_transform and not (loader.trial and is_image_work(case, sample)) else None


def _is_in_dataset(case: Case, stack: Stack) -> bool:
    frame = case.user_frame(stack)
    return frame is not None and is_in_loader(stack[: len(stack) - stack[::-1].index(frame)])


def _list_unsampled(case: Case) -> list[Sample]:
    """Work in `other` that is too rare to fall in the window, found by the whole run's stacks."""
    seconds = case.phase_seconds("other")
    start, stop = case.measured.bounds
    if stop <= start or case.measured.rehearsed is not None:
        return []
    is_rare = seconds > _RARE_FACTOR * seconds[start:stop].mean()
    is_rare[[0, -1]] = False
    found = [
        each
        for each in case.whole_run_stacks
        if each.label.phase == "other"
        and 0 < each.iteration <= len(is_rare)
        and is_rare[each.iteration - 1]
    ]
    unseen = sum_phase(case.costs, "other") - sum(
        each.seconds for each in _scale_to_run(case, "other")
    )
    if unseen <= 0:
        return []
    return [Sample("other", "", each.stack, unseen / len(found), 1) for each in found]


def _is_not_torch(sample: Sample) -> bool:
    """With no trace, only time in another library is known not to be the model's arithmetic."""
    file = sample.stack[-1][0] if sample.stack else ""
    return sample.part == LOSS_AND_REST.part and "-packages" in file and "torch" not in file


def _find_repeats(case: Case) -> _Repeats:
    """The modules that a loop calls many times, each time on too little for a fair rate."""
    compute = case.analysis.compute
    modules = {each.name: each for each in compute.modules or []}
    groups: dict[str, list[ModuleTime]] = defaultdict(list)
    for module in modules.values():
        member, outermost = module, None
        for _ in modules:  # A module may call itself.
            caller = modules.get(member.caller or "")
            turns = caller.calls if caller else case.accumulated_batches
            outermost = member.name if member.calls >= MANY_CALLS * turns else outermost
            if caller is None:
                break
            member = caller
        if outermost is not None:
            groups[outermost].append(module)
    usages = {name: compute.of_layers(x.name for x in group) for name, group in groups.items()}
    return {
        name: (groups[name], usage)
        for name, usage in usages.items()
        if usage and (usage.share_of_peak or 1.0) < _POOR_REPEATS and _had_its_cores(case)
    }


def _list_repeats(case: Case, repeats: _Repeats) -> Iterator[Suspect]:
    callers = case.module_callers
    for name, (group, usage) in repeats.items():
        if line := callers.get(name):
            calls = next(each.calls for each in group if each.name == name)
            sample = _make_sample(case, line, usage)
            yield Suspect(sample, replace(usage, calls=calls), is_repeated=True)


def _list_layers(case: Case, repeats: _Repeats) -> Iterator[Suspect]:
    compute, callers = case.analysis.compute, case.module_callers
    taken = {each.name for group, _ in repeats.values() for each in group}
    kinds: dict[str, list[ModuleTime]] = defaultdict(list)
    for module in compute.modules or []:
        if module.where is None and module.name not in taken:
            kinds[module.kind].append(module)
    for kind, modules in kinds.items():
        usage, line = compute.of_layers(x.name for x in modules), callers.get(modules[0].name)
        if usage and line and _is_slow(case, usage, is_layer=True):
            yield Suspect(_make_sample(case, line, usage), usage, kind)


def _list_lines(case: Case, repeats: _Repeats) -> Iterator[Suspect]:
    """A line that calls a library's layers counts only if it makes many small calls."""
    compute = case.analysis.compute
    updates = {
        case.user_frame(x.stack) for x in case.samples("compute") if x.part in _LIBRARY_PARTS
    }
    callers = {case.module_callers.get(name) for name in repeats}
    kinds = tuple(f"{each.kind}." for group, _ in repeats.values() for each in group)
    for line, usage in compute.lines.items():
        if line in callers or line[2].startswith(kinds):
            continue
        if (
            line in updates
            or case.leads_to_backward(line)
            or not _is_slow(case, usage, is_layer=False)
        ):
            continue
        inside = [
            x.name for x in compute.modules or [] if x.where is None and x.line == case.locate(line)
        ]
        if not inside or (usage.calls >= MANY_CALLS and has_small_operators(usage)):
            yield Suspect(_make_sample(case, line, usage), usage)


def _is_slow(case: Case, usage: ComputeCost, is_layer: bool) -> bool:
    if usage.operator_seconds < usage.seconds / 2 and not has_small_operators(usage):
        return True  # It is Python, or another library.
    if has_small_operators(usage):
        return not is_layer and (
            usage.operator_calls >= _MANY_OPERATORS or usage.calls >= MANY_CALLS
        )
    # The work of an operator that is not torch's own cannot be counted.
    is_custom = case.is_on_device and not any("::" in each.name for each in usage.operators[:1])
    if is_custom or not _had_its_cores(case) or _is_ordinary(usage):
        return False
    return (usage.share_of_roofline or 1.0) < (_POOR_PRODUCTS if usage.flops else _POOR_STREAMING)


def _is_ordinary(usage: ComputeCost) -> bool:
    seconds = sum(x.seconds for x in usage.operators if name_family(x.name) in _ORDINARY_FAMILIES)
    return seconds > usage.operator_seconds / 3


def _had_its_cores(case: Case) -> bool:
    """Whether other programs left the job enough of the machine for its rates to be judged."""
    load = case.load
    if load is None or not case.cores or case.is_on_device:
        return True
    ours = (load.trainer + load.workers) * case.local_ranks
    threads = min(case.cores, case.report.environment.torch_threads or case.cores)
    return (
        load.trainer >= _LEAST_SHARE_OF_CORES * threads
        or ours + load.idle >= _LEAST_SHARE_OF_CORES * case.cores
    )


def has_small_operators(usage: ComputeCost) -> bool:
    return usage.seconds < _SMALL_OPERATOR_SECONDS * usage.operator_calls


def _untraced_seconds(case: Case, usage: ComputeCost) -> float:
    """The usage's seconds over the whole run, less what tracing added to its calls."""
    compute = case.analysis.compute
    if compute.ledger and compute.ledger.is_on_device:
        return usage.share * device_busy_share(case) * case.seconds
    traced = usage.seconds / (usage.share or 1)
    untraced = sum_phase(case.costs, "compute") / case.iterations
    events = sum(map(_count_traced_events, compute.lines.values()))
    added = max(0.0, traced - untraced) * _count_traced_events(usage) / (events or math.inf)
    seconds = min(usage.share * untraced, max(usage.seconds - added, usage.share * untraced / 2))
    return seconds * case.iterations


def _count_traced_events(usage: ComputeCost) -> float:
    return usage.operator_calls + usage.calls / _LINES_PER_OPERATOR


def _make_sample(case: Case, line: Frame, usage: ComputeCost) -> Sample:
    """A sample for a traced line, with the stack by which it was most often reached."""
    sampled = [x for x in case.samples("compute") if under_lines([line])(x)]
    found = max(sampled, key=lambda x: x.seconds, default=Sample("compute", "forward", (line,), 0))
    depth = max(index for index, at in enumerate(found.stack) if at[:2] == line[:2])
    if (case.user_frame(found.stack) or ())[:2] != line[:2]:
        found = found._replace(stack=found.stack[: depth + 1])
    return found._replace(seconds=_untraced_seconds(case, usage))
