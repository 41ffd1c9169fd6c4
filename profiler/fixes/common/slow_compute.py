"""Picks the traced lines and layers that are not arithmetic at a healthy rate."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...analysis.compute.ledger import Usage
from ...analysis.samples.placement import Sample
from ...analysis.schema import ModuleTime
from ...analysis.timeline.labels import COMMUNICATION, OPTIMIZER, WORKER_START
from ...changes.project import Frame
from ...store.facts import ModuleCalls
from .case import Case
from .effects import sum_phase
from .operator_kinds import ORDINARY_FAMILIES, name_family
from .trace_gains import device_floor

_SMALL_OPERATOR_SECONDS = 200e-6
_MANY_CALLS = 8
_MANY_OPERATORS = 40  # on one line, in an iteration
# The peak is that of large products, which few real layers come near.
_POOR_PRODUCTS = 0.05
_POOR_STREAMING = 0.1
_POOR_REPEATS = 0.2  # of the peak, since each call reads the weights again
_LEAST_FREE_CORES = 0.8  # If other programs have more than the rest, every rate looks poor.
_NOT_THE_USERS = (OPTIMIZER.part, COMMUNICATION.part, WORKER_START.part)


class Suspect(NamedTuple):
    sample: Sample  # Its seconds are over the whole run.
    usage: Usage | None = None  # from the trace
    layer: str | None = None  # the class, where the time is in a library's layers or transforms
    is_repeated: bool = False  # The line calls one module many times.


# By the name of the module that is repeated: it and those that it calls, and what they all cost.
Repeats = dict[str, tuple[list[ModuleTime], Usage]]


def list_slow_compute(case: Case) -> list[Suspect]:
    repeats = _find_repeats(case)
    return [
        *_list_repeats(case, repeats),
        *_list_layers(case, repeats),
        *_list_lines(case, repeats),
    ]


def _find_repeats(case: Case) -> Repeats:
    """Modules that a loop calls over and over, on too little at a time for a fair rate."""
    compute = case.analysis.compute
    modules = {each.name: each for each in compute.modules or []}
    groups: dict[str, list[ModuleTime]] = defaultdict(list)
    for module in modules.values():
        member, outermost = module, None
        for _ in modules:  # A module may call itself.
            caller = modules.get(member.caller or "")
            turns = caller.calls if caller else case.accumulated_batches
            outermost = member.name if member.calls >= _MANY_CALLS * turns else outermost
            if caller is None:
                break
            member = caller
        if outermost is not None:
            groups[outermost].append(module)
    usages = {name: compute.of_layers(x.name for x in group) for name, group in groups.items()}
    return {
        name: (groups[name], usage)
        for name, usage in usages.items()
        if usage and (usage.share_of_peak or 1.0) < _POOR_REPEATS and _has_machine(case)
    }


def _find_callers(case: Case) -> dict[str, Frame | None]:
    """The user's line that calls each module."""
    noted = case.fact("modules", ModuleCalls)
    pairs = zip(noted.modules, noted.lines, strict=False) if noted else ()
    return {module[0]: line for module, line in pairs}


def _list_repeats(case: Case, repeats: Repeats) -> Iterator[Suspect]:
    callers = _find_callers(case)
    for name, (group, usage) in repeats.items():
        if line := callers.get(name):
            calls = next(each.calls for each in group if each.name == name)
            sample = _stand_in(case, line, _untraced_seconds(case, usage))
            yield Suspect(sample, replace(usage, calls=calls), is_repeated=True)


def _list_layers(case: Case, repeats: Repeats) -> Iterator[Suspect]:
    compute, callers = case.analysis.compute, _find_callers(case)
    taken = {each.name for group, _ in repeats.values() for each in group}
    kinds: dict[str, list[ModuleTime]] = defaultdict(list)
    for module in compute.modules or []:
        if module.where is None and module.name not in taken:
            kinds[module.kind].append(module)
    for kind, modules in kinds.items():
        usage, line = compute.of_layers(x.name for x in modules), callers.get(modules[0].name)
        if usage and line and _is_slow(case, usage, is_layer=True):
            yield Suspect(_stand_in(case, line, _untraced_seconds(case, usage)), usage, kind)


def _list_lines(case: Case, repeats: Repeats) -> Iterator[Suspect]:
    """Of a line that calls a library's layers, only what is left once they are taken out."""
    compute = case.analysis.compute
    updates = {
        case.user_frame(x.stack) for x in case.samples("compute") if x.part in _NOT_THE_USERS
    }
    callers = {_find_callers(case).get(name) for name in repeats}
    kinds = tuple(f"{each.kind}." for group, _ in repeats.values() for each in group)
    for line, usage in compute.lines.items():
        if line in callers or line[2].startswith(kinds):
            continue
        if line in updates or case.trains_on(line) or not _is_slow(case, usage, is_layer=False):
            continue
        inside = [
            x.name for x in compute.modules or [] if x.where is None and x.line == case.locate(line)
        ]
        if not inside or (usage.calls >= _MANY_CALLS and has_small_operators(usage)):
            yield Suspect(_stand_in(case, line, _untraced_seconds(case, usage)), usage)


def _is_slow(case: Case, usage: Usage, is_layer: bool) -> bool:
    if usage.operator_seconds < usage.seconds / 2 and not has_small_operators(usage):
        return True  # It is Python, or another library.
    if has_small_operators(usage):
        return not is_layer and (
            usage.operator_calls >= _MANY_OPERATORS or usage.calls >= _MANY_CALLS
        )
    # The work of an operator that is not torch's own cannot be counted.
    is_custom = case.is_on_device and not any("::" in each.name for each in usage.operators[:1])
    if is_custom or not _has_machine(case) or _is_ordinary(usage):
        return False
    return (usage.share_of_roofline or 1.0) < (_POOR_PRODUCTS if usage.flops else _POOR_STREAMING)


def _is_ordinary(usage: Usage) -> bool:
    """A loss, an activation or the like is slow for its bytes everywhere, and has no cure."""
    seconds = sum(x.seconds for x in usage.operators if name_family(x.name) in ORDINARY_FAMILIES)
    return seconds > usage.operator_seconds / 3


def _has_machine(case: Case) -> bool:
    load = case.load
    if load is None or not case.cores or case.is_on_device:
        return True
    ours = (load.trainer + load.workers) * case.local_ranks
    threads = min(case.cores, case.report.environment.torch_threads or case.cores)
    return (
        load.trainer >= _LEAST_FREE_CORES * threads
        or ours + load.idle >= _LEAST_FREE_CORES * case.cores
    )


def has_small_operators(usage: Usage) -> bool:
    return usage.seconds < _SMALL_OPERATOR_SECONDS * usage.operator_calls


def _untraced_seconds(case: Case, usage: Usage) -> float:
    """Over the whole run, less what tracing added to its calls."""
    compute, whole = case.analysis.compute, sum_phase(case.costs, "compute")
    if compute.ledger and compute.ledger.is_on_device:
        return usage.share * device_floor(case) * case.seconds
    lines = compute.lines.values()
    traced, ordinary = usage.seconds / (usage.share or 1), whole / case.iterations
    calls = sum(each.operator_calls + each.calls / 4 for each in lines)
    added = (
        max(0.0, traced - ordinary) * (usage.operator_calls + usage.calls / 4) / (calls or math.inf)
    )
    seconds = min(usage.share * ordinary, max(usage.seconds - added, usage.share * ordinary / 2))
    return seconds * case.iterations


def _stand_in(case: Case, line: Frame, seconds: float) -> Sample:
    """A sample for a traced line, with the stack by which it was most often reached."""
    sampled = [x for x in case.samples("compute") if any(at[:2] == line[:2] for at in x.stack)]
    found = max(sampled, key=lambda x: x.seconds, default=Sample("compute", "forward", (line,), 0))
    depth = max(index for index, at in enumerate(found.stack) if at[:2] == line[:2])
    if (case.user_frame(found.stack) or ())[:2] != line[:2]:
        found = found._replace(stack=found.stack[: depth + 1])
    return found._replace(seconds=seconds)
