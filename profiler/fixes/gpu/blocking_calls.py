"""Calls to the device's runtime, such as cudaFree, that hold the host while the device idles."""

import re
from collections.abc import Iterator

from ... import units
from ...traces import tabulate_blocking
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..common.trace_gains import (
    count_traced_updates,
    find_device_trace,
    idle_in_compute,
    share_of_run,
)
from ..fix import Change, Fix

_LEAST_SHARE = 0.1
_ON_MEMORY = (
    "Let torch's allocator keep its memory. Unset PYTORCH_NO_CUDA_MEMORY_CACHING and "
    "PYTORCH_NO_HIP_MEMORY_CACHING, and drop calls of `empty_cache()`. If the device is nearly "
    "full, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
)
_ON_PINNING = "Reuse pinned buffers, and give them few different sizes."


def detect(case: Case) -> Iterator[Change]:
    traced = find_device_trace(case)
    for call in tabulate_blocking(traced.trace, traced.phases)[:1] if traced else ():
        share = min(share_of_run(case, call.idle_seconds), idle_in_compute(case))
        if share < _LEAST_SHARE:
            return
        updates, saved = count_traced_updates(case), share / case.share("compute")
        is_pinning = re.search("Host(Alloc|Malloc|Free|Register)|(Free|Malloc)Host", call.name)
        is_memory = re.search("Free|Malloc|Mem(Create|Map|Unmap|Release)", call.name)
        yield Change(
            title=f"The device idles while the host is in {call.name}",
            key=call.name,
            place=case.hottest_frame(case.samples("compute")),
            evidence=f"{call.name} is called {units.count(round(call.calls / updates), 'time')} an "
            f"iteration, and holds the host for {share_of_run(case, call.seconds):.0%} of the run. "
            f"For {share:.0%} of the run the device has nothing to do meanwhile.",
            action=_ON_PINNING if is_pinning else _ON_MEMORY if is_memory else "",
            trade_off="Freed memory stays with the process." if is_memory else None,
            params={"call": call.name},
            effect=keep({"compute": Estimate(*(1 - saved * x for x in (0.95, 0.6, 1.0)))})
            if is_memory
            else None,
            stake=share,
            explains=lambda sample: sample.phase == "compute",
        )


FIX = Fix("blocking-calls", "no blocking calls", "compute", detect)
