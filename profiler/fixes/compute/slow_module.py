"""One of your layers spends its time in Python, and not on arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...analysis.samples.placement import Sample, has_enough_stacks
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.effects import sum_seconds
from ..fix import Change, EarlierFindings, Fix, Order
from .hot_line import find_slow_code

_LEAST_SHARE = 0.125  # of the run, between the compiled graphs
_LEAST_BREAKS = 2


def detect(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    yield from list(_detect_python_loops(case, earlier)) or _detect_graph_breaks(case)


def _detect_python_loops(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    kinds = {f"{each.kind}.forward": each.kind for each in case.report.modules or [] if each.where}
    groups: dict[str, list[Change]] = {}
    for found in find_slow_code(case, earlier):
        functions = (each[2].rpartition("<locals>.")[2] for each in found.main.sample.stack[::-1])
        kind = next((kinds[each] for each in functions if each in kinds), None)
        if kind and found.is_python_loop and found.main.usage and found.main.usage.operator_calls:
            groups.setdefault(kind, []).append(found.change)
    for kind, changes in groups.items():
        yield replace(
            changes[0],
            title=f"{kind} spends its time in a Python loop",
            key=kind,
            action="Replace the loop with operators on whole tensors, or with a built-in layer. "
            "Failing that, compile it.",
            snippet=f"{kind}.forward = torch.compile({kind}.forward)  # if the loop must stay",
            trade_off="Compiling unrolls the loop, which can take minutes at each start.",
            params={**changes[0].params, "module": kind},
            affected_share=sum(each.affected_share for each in changes),
            explains=partial(_is_in_forward, kind),
        )


def _is_in_forward(kind: str, sample: Sample) -> bool:
    return any(function.endswith(f"{kind}.forward") for _, _, function in sample.stack)


def _detect_graph_breaks(case: Case) -> Iterator[Change]:
    """Compiled code has no time per module, but samples show what the graphs leave out."""
    breaks = list(filter(case.user_frame, case.fact("graph_breaks", list[Stack]) or []))
    if len(breaks) < _LEAST_BREAKS:
        return
    files = {frame[0] for stack in breaks for frame in stack}
    forward = [x for x in case.samples("compute") if x.part == "forward" and x.stack]
    outside = [x for x in forward if x.stack[-1][0] in files or "_dynamo" in x.stack[-1][0]]
    whole = sum_seconds(case.measured.sampled.loop)
    share = sum_seconds(outside) / (whole or math.inf)
    if share < _LEAST_SHARE or not has_enough_stacks(outside):
        return
    places = [case.user_frame(stack) for stack in breaks]
    yield Change(
        title="Graph breaks leave the compiled model in Python",
        place=max(places, key=places.count),
        evidence=f"torch.compile broke its graph {len(breaks)} times, and {share:.0%} of the run "
        "is spent between the pieces.",
        action="Move .item(), print and branches on a tensor's value out of forward.",
        snippet="model = torch.compile(model, fullgraph=True)  # names each break's reason",
        affected_share=share,
    )


FIX = Fix(
    "slow-module", "no Python loop in a layer", "compute", detect_rest=detect, order=Order.SLOW_CODE
)
