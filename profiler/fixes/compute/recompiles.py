"""`torch.compile` compiles a function again and again, because one of its guards keeps failing."""

from collections import defaultdict
from collections.abc import Iterator

from ... import units
from ...changes.project import Frame
from ...store.facts import Recompile
from ..common.case import Case
from ..fix import Change, EarlierFindings, Fix, is_compute

_LEAST_TIMES = 3  # One or two are usual, as for a last batch that is short, or for validation.


def detect(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    groups: dict[Frame, list[Recompile]] = defaultdict(list)
    for each in case.fact("recompiles", list[Recompile]) or []:
        groups[each.place].append(each)
    for place, group in groups.items():
        guard, seconds = group[-1].guard, sum(each.seconds for each in group)
        is_shape = "size mismatch" in guard
        if len(group) < _LEAST_TIMES or (is_shape and "varying-shapes" in earlier.ids):
            continue
        is_refused = any(each.is_refused for each in group)
        times = units.count(sum(not each.is_refused for each in group), "time")
        evidence = (
            f"`{place[2]}` was compiled again {times}, which took {units.duration(seconds)}. "
            f"The guard that failed is `{guard}`."
        )
        if is_refused:
            evidence += " Then torch reached its limit, so it now runs uncompiled."
        yield Change(
            title="torch.compile compiles the same code again and again",
            key=place[2],
            place=place,
            evidence=evidence,
            action="Compile with `dynamic=True`, or pad the inputs to a few shapes."
            if is_shape
            else "Keep the value that changes in a tensor, or move it out of the compiled code.",
            params={"guard": guard, "recompiles": len(group), "reached_limit": is_refused},
            seconds_per_start=seconds,
            affected_share=case.share("compute") if is_refused else 0.0,
            explains=is_compute,
        )


FIX = Fix("recompiles", "one compilation", "compute", detect_rest=detect)
