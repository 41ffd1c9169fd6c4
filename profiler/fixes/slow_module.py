"""A layer of the user's whose time goes on Python, and not on arithmetic."""

import ast
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .. import units
from ..analysis.samples.placement import Sample, is_well_seen
from ..analysis.schema import ModuleTime
from ..analysis.timeline.labels import Label
from ..changes.project import Frame
from ..changes.tree import Loop, find
from ..inside.protocol import Stack
from .common.case import Case
from .common.effects import PASSES
from .fix import Change, Fix

_LEAST_STAKE = 0.25
_MANY_OPERATORS = 60
_MANY_CALLS = 8
_TINY_SECONDS = 100e-6
_LEAST_PYTHON_SECONDS = 1e-3
_LEAST_BREAKS = 2


def detect(case: Case) -> Iterator[Change]:
    kinds: dict[tuple[str, str], list[ModuleTime]] = defaultdict(list)
    for module in case.report.modules or []:
        if module.where:
            kinds[module.kind, module.where].append(module)
    found = [advice for group in kinds.values() for advice in _judge_layers(case, group)]
    yield from found or _graph_breaks(case)


def _judge_layers(case: Case, group: list[ModuleTime]) -> Iterator[Change]:
    """`group` is the modules of one of the user's classes."""
    kind, calls_of = group[0].kind, {module.name: module.calls for module in group}
    # The layers that it calls over and over are part of its loop.
    members = group + [
        module
        for module in case.report.modules or []
        if module.caller in calls_of and module.calls >= _MANY_CALLS * calls_of[module.caller]
    ]
    passes = sum(case.costs.get(Label("compute", part), 0.0) for part in PASSES)
    stake = sum(module.share for module in members) * passes / case.seconds
    if stake < _LEAST_STAKE:
        return
    calls, operators = sum(calls_of.values()), sum(module.operators for module in members)
    forward = sum(module.forward_seconds for module in members)
    python = forward - sum(module.operator_seconds for module in members)
    frame = case.hottest_frame(
        sample for sample in case.samples("compute") if _is_in_forward(case, sample, group[0])
    )
    if operators >= _MANY_OPERATORS * calls and forward < _TINY_SECONDS * operators:
        each = units.duration(forward / operators)
        cause = f"Each call runs {operators / calls:.0f} operators of about {each}."
    elif python > forward / 2 and python >= _LEAST_PYTHON_SECONDS * calls and _loops(case, frame):
        cause = f"Its forward spends {python / forward:.0%} of its time outside any operator."
    else:
        return
    yield Change(
        title=f"{kind} spends its time in a Python loop",
        key=kind,
        place=frame,
        evidence=f"{kind} takes about {stake:.0%} of the run, with its backward pass. {cause}",
        action="Replace the loop with operators on whole tensors, or with a built-in layer. "
        "Failing that, compile it.",
        snippet=f"{kind}.forward = torch.compile({kind}.forward)  # if the loop must stay",
        trade_off="Compiling unrolls the loop, which can take minutes at each start.",
        params={"module": kind},
        explains=lambda each: each.part == "backward" or _is_in_forward(case, each, group[0]),
        stake=stake,
    )


def _is_in_forward(case: Case, sample: Sample, module: ModuleTime) -> bool:
    """Whether the innermost `forward` of the user's is this module's."""
    code = case.measured.code
    forwards = [f for f in sample.stack if code.is_users(f[0]) and f[2].endswith("forward")]
    if not forwards:
        return False
    owner = forwards[-1][2].removesuffix("forward")  # Python 3.10 does not name the class.
    file = (module.where or "").rpartition(":")[0]
    return owner.endswith(f"{module.kind}.") if owner else code.shorten(forwards[-1][0]) == file


def _loops(case: Case, frame: Frame | None) -> bool:
    """Whether the line is in a loop. Otherwise it may be a call into someone's compiled code."""
    found = case.project.statement_at(frame)
    if found is None:
        return False
    return bool(
        found[0].loops_around(found[1])
        or isinstance(found[1], Loop)
        or find(found[1], ast.comprehension)
    )


def _graph_breaks(case: Case) -> Iterator[Change]:
    """Compiled code has no time per module, but samples show what the graphs leave out."""
    breaks = [
        stack for stack in case.fact("graph_breaks", list[Stack]) or [] if case.user_frame(stack)
    ]
    if len(breaks) < _LEAST_BREAKS:
        return
    files = {frame[0] for stack in breaks for frame in stack}
    forward = [sample for sample in case.samples("compute") if sample.part == "forward"]
    outside = [
        sample
        for sample in forward
        if sample.stack and (sample.stack[-1][0] in files or "_dynamo" in sample.stack[-1][0])
    ]
    whole = sum(sample.seconds for sample in case.measured.sampled.loop)
    stake = sum(sample.seconds for sample in outside) / (whole or np.inf)
    if stake < _LEAST_STAKE / 2 or not is_well_seen(outside):
        return
    places = [case.user_frame(stack) for stack in breaks]
    yield Change(
        title="Graph breaks leave the compiled model in Python",
        place=max(places, key=places.count),
        evidence=f"torch.compile broke its graph {len(breaks)} times, and {stake:.0%} of the run "
        "is spent between the pieces.",
        action="Move .item(), print and branches on a tensor's value out of forward.",
        snippet="model = torch.compile(model, fullgraph=True)  # names each break's reason",
        stake=stake,
    )


FIX = Fix("slow-module", "no Python loop in a layer", "compute", detect)
