"""The device idles while a call to its runtime, such as `cudaFree`, holds the host."""

import re
from collections.abc import Iterator

from ... import units
from ...traces import tabulate_blocking
from ..common.case import Case
from ..common.device_trace import (
    count_traced_updates,
    find_device_trace,
    idle_in_compute,
    share_of_run,
)
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix, is_compute

_LEAST_SHARE = 0.1  # of the run
_SAVED = Estimate(0.95, 0.6, 1.0)  # of the idle time
_PINNING_CALLS = re.compile("Host(Alloc|Malloc|Free|Register)|(Free|Malloc)Host")
_MEMORY_CALLS = re.compile("Free|Malloc|Mem(Create|Map|Unmap|Release)")
_ON_MEMORY = (
    "Let torch's allocator keep its memory. Unset PYTORCH_NO_CUDA_MEMORY_CACHING and "
    "PYTORCH_NO_HIP_MEMORY_CACHING, and drop calls of `empty_cache()`. If the device is nearly "
    "full, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
)
_ON_PINNING = "Reuse pinned buffers, and give them few different sizes."


def detect(case: Case) -> Iterator[Change]:
    traced = find_device_trace(case)
    calls = tabulate_blocking(traced.trace, traced.phases) if traced else []
    if not calls:
        return
    call = calls[0]
    share = min(share_of_run(case, call.idle_seconds), idle_in_compute(case))
    if share < _LEAST_SHARE:
        return
    times = units.count(round(call.calls / count_traced_updates(case)), "time")
    is_pinning, is_memory = _PINNING_CALLS.search(call.name), _MEMORY_CALLS.search(call.name)
    kept = _SAVED.map(lambda each: 1 - each * share / case.share("compute"))
    yield Change(
        title=f"The device idles while the host is in {call.name}",
        key=call.name,
        place=case.hottest_compute_line,
        evidence=f"{call.name} is called {times} an iteration, and holds the host for "
        f"{share_of_run(case, call.seconds):.0%} of the run. "
        f"For {share:.0%} of the run the device has nothing to do meanwhile.",
        action=_ON_PINNING if is_pinning else _ON_MEMORY if is_memory else "",
        trade_off="Freed memory stays with the process." if is_memory else None,
        params={"call": call.name},
        effect=keep_share({"compute": kept}) if is_memory else None,
        affected_share=share,
        explains=is_compute,
    )


FIX = Fix("blocking-calls", "no blocking calls", "compute", detect)
