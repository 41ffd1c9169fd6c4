"""Picks the operators of a trace that are worth timing again, because some of them ran slowly."""

import re
from typing import Any, NamedTuple

import numpy as np

from ...store.rates import Peak
from ...traces import Trace, count_work
from ...traces.shapes import Inputs

# Their time does not depend on which values they are given, and any values are valid.
_REPEATABLE = re.compile(
    r"^aten::(convolution(_backward)?|(add|b|badd)?mm|\w*(pool|upsample_\w+)2d\w*"
    r"|(native_)?(batch|group)_norm(_backward)?|_scaled_dot_product_flash\w+)$"
)
_HALVES = ("bf16", "fp16")
_MOST_CALLS = 32
_LEAST_CALL_SECONDS = 2e-4  # A briefer call is mostly overhead, whatever its inputs are like.
_LEAST_SHARE = 0.15  # of all operators' time, in slow ones
_SLOW_SHARE = {"fp32": 0.5, "subnormal": 0.25, "channels-last": 0.1}  # of the fp32 roofline


class _Group(NamedTuple):
    name: str
    shapes: str
    inputs: Inputs
    seconds: float  # of all its calls
    call_seconds: float
    share_of_roofline: float
    changes: list[str]  # those that could alter its speed


def list_suspects(trace: Trace, peak: Peak, has_subnormals: bool) -> list[dict[str, Any]]:
    """Calls for the speed test to time. Empty unless slow operators take much of the time.

    A change applies to a whole model, so it is then tried on the operators that ran well too.
    """
    groups = _group_calls(trace, peak, has_subnormals)
    whole = trace.operators.duration_ns[trace.operator_parents < 0].sum() / 1e9
    wanted = []
    for change, limit in _SLOW_SHARE.items():
        slow = [x for x in groups if change in x.changes and x.share_of_roofline < limit]
        spent = sum(each.seconds for each in slow if each.call_seconds >= _LEAST_CALL_SECONDS)
        wanted += [change] * bool(spent > _LEAST_SHARE * whole)
    return [
        {
            "name": group.name,
            "shapes": group.shapes,
            "inputs": [each._asdict() for each in group.inputs],
            "changes": changes,
        }
        for group in groups
        if (changes := [change for change in group.changes if change in wanted])
    ][:_MOST_CALLS]


def _group_calls(trace: Trace, peak: Peak, has_subnormals: bool) -> list[_Group]:
    """Those that are alike, by falling time."""
    operators, work = trace.operators, count_work(trace)
    is_owner = work.owner == np.arange(len(operators))
    rows = np.flatnonzero(is_owner & trace.select(operators, _REPEATABLE.match))
    codes = operators.inputs[rows].astype(np.int64) * len(trace.names) + operators.name[rows]
    lengths, rates, groups = operators.duration_ns / 1e9, peak.flops_per_second, []
    for code in np.unique(codes):
        alike = rows[codes == code]
        row, seconds = int(alike[0]), float(np.median(lengths[alike]))
        inputs, flops, precision = trace.read_inputs(row), work.flops[row], work.precision[row]
        if not inputs or not seconds or np.isnan(flops) or "fp32" not in rates:
            continue
        applies = {
            "fp32": precision in _HALVES and rates.get(precision, 0) < rates["fp32"],
            "subnormal": has_subnormals and flops > 0,
            "channels-last": "dot_product" not in trace.names[operators.name[row]]
            and any(len(each.dims) == 4 for each in inputs)
            and all(each.layout != "channels-last" for each in inputs),
        }
        least = max(flops / rates["fp32"], work.moved_bytes[row] / peak.bytes_per_second)
        groups.append(
            _Group(
                trace.names[operators.name[row]],
                work.shapes[row],
                inputs,
                float(lengths[alike].sum()),
                seconds,
                least / seconds,
                [change for change, does in applies.items() if does],
            )
        )
    return sorted(groups, key=lambda group: -group.seconds)
