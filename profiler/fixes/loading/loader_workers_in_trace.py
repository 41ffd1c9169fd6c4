"""`loader-workers` for an imported trace, which shows no cores, but an idle GPU."""

import math
from collections.abc import Iterator

from ...store.records import IMPORTED
from ..common.case import Case
from ..common.trace_gains import find_device_trace, replay, share_of_run
from ..fix import Change


def detect_in_trace(case: Case) -> Iterator[Change]:
    traced, device = find_device_trace(case), case.report.device
    if case.report.origin != IMPORTED or traced is None or device is None:
        return
    exposed = (device.idle_seconds_by_phase or {}).get("data", 0.0)
    share = share_of_run(case, exposed)
    if share < 0.1:
        return
    has_workers = bool(len(traced.trace.find(traced.trace.annotations, "MultiProcessing")))
    # Twice as many as would just keep up, since batches vary.
    needed = max(2, math.ceil(2 * case.share("data") / max(0.05, 1 - case.share("data"))))
    yield Change(
        title="Loading could overlap compute",
        place=None,
        evidence=f"The GPU idles for {share:.0%} of the trace while batches are "
        f"{'awaited from workers' if has_workers else 'loaded in turn'}.",
        action="Use more worker processes."
        if has_workers
        else f"Load in {needed} worker processes.",
        snippet=f"DataLoader(..., num_workers={'2 * workers' if has_workers else needed}, "
        "persistent_workers=True)",
        trade_off="Each worker needs a free core, which a trace does not show.",
        params={"workers": None if has_workers else needed, "persistent": True},
        effect=replay(case, "no-loader-wait"),
        stake=share,
    )
