"""A layer of the user's whose time goes on Python, and not on arithmetic."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...analysis.samples.placement import is_well_seen
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.slow_code import find_slow_code
from ..fix import Change, Fix, Given, Order

_LEAST_STAKE = 0.25
_LEAST_BREAKS = 2


def detect(case: Case, given: Given) -> Iterator[Change]:
    yield from list(_python_loops(case, given)) or _graph_breaks(case)


def _python_loops(case: Case, given: Given) -> Iterator[Change]:
    kinds = {f"{each.kind}.forward": each.kind for each in case.report.modules or [] if each.where}
    groups: dict[str, list[Change]] = {}
    for found in find_slow_code(case, given):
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
            stake=sum(each.stake for each in changes),
            explains=lambda x, name=f"{kind}.forward": any(  # type: ignore[misc]
                at[2].endswith(name) for at in x.stack
            ),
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


FIX = Fix(
    "slow-module", "no Python loop in a layer", "compute", detect_rest=detect, order=Order.SLOW_CODE
)
