"""The host waits to read a value from the GPU, which then idles until the host catches up."""

from collections import Counter
from collections.abc import Iterator

from ...traces import tabulate_syncs
from ...traces.replay.waits import find_reads
from ..common.case import Case
from ..common.device_trace import find_device_trace, idle_in_compute, replay, share_of_run
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_LEAST_SHARE = 0.05  # of the run
# The replay keeps these, since the trace does not show whether the script can do without them.
_OTHER_WAITS = ("aten::nonzero", None)
_SPELLINGS = {
    "aten::item": "`.item()`",
    "aten::to": "`.cpu()` or `.tolist()`",
    "aten::is_nonzero": "an `if` on a tensor",
}


def detect(case: Case) -> Iterator[Change]:
    """Most of a wait is the device's real work. Only the idle time after it can be won."""
    traced = find_device_trace(case)
    if traced is None:
        return
    trace, effect = traced.trace, replay(case, "no-host-sync")
    reads = Counter(trace.names[name] for name in trace.operators.name[find_reads(trace)].tolist())
    share = idle_in_compute(case)
    if effect is not None and is_worthwhile(case, effect):
        waits = reads
    else:
        kinds = _OTHER_WAITS if effect else (*reads, *_OTHER_WAITS)
        syncs = tabulate_syncs(trace, traced.phases)
        syncs = [each for each in syncs if each.operator in kinds and each.phase != "validation"]
        # The device may be waiting for the loader, and removing a sync would not help that.
        share = min(share, share_of_run(case, sum(x.idle_after_seconds or 0.0 for x in syncs)))
        if share < _LEAST_SHARE:
            return
        effect, waits = None, Counter()
        for each in syncs:
            waits[each.operator or "synchronize()"] += each.calls
    [(name, _)] = waits.most_common(1)
    training = [each for each in case.measured.sampled.loop if each.phase != "validation"]
    yield Change(
        title="The host waits for the GPU, which then waits for the host",
        place=case.hottest_call(training, "item|tolist|cpu|numpy|float|synchronize"),
        evidence=f"The trace has {waits.total()} waits, chiefly in {_SPELLINGS.get(name, name)}. "
        f"The GPU idles within compute for {idle_in_compute(case):.0%} of the run.",
        action="Keep values on the GPU, and read them only when they are reported.",
        snippet="running_loss += loss.detach()  # not loss.item()\n"
        "if step % 50 == 0:\n"
        "    print(running_loss.item() / 50)\n"
        "    running_loss = 0",
        trade_off="Figures, and a loss that has gone to NaN, are seen later.",
        params={"operator": name},
        effect=effect,
        affected_share=share,
    )


FIX = Fix("host-sync", "fewer reads of the GPU", "compute", detect)
