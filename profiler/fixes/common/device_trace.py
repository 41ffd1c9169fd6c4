"""What a device's trace shows, as shares of the run and as the gains of replaying it."""

from dataclasses import dataclass

import numpy as np

from ...analysis.compute.traced import Traced
from ...analysis.compute.what_if import NO_LOADER_WAIT, replay_trace
from ...analysis.schema import Ratio
from ...analysis.timeline.labels import WORKER_START, Label
from ...inside import protocol
from ...inside.phases import BETWEEN_STEPS
from ...store.records import IMPORTED, TraceEnd
from ...traces import keep_launched
from .case import Case
from .effects import Costs, Estimate, Outlook, keep_share


def find_device_trace(case: Case) -> Traced | None:
    traced = case.measured.traced
    return traced if traced is not None and len(traced.trace.device) else None


def share_of_run(case: Case, traced_seconds: float) -> float:
    """Seconds within the trace, as a share of as many ordinary iterations.

    Count device work from `Traced.work`, and time on overlapping streams once.
    """
    # A live run's traced iterations can take longer than its ordinary ones.
    return min(1.0, traced_seconds / _ordinary_seconds(case))


def _ordinary_seconds(case: Case) -> float:
    if case.report.origin == IMPORTED:  # The trace is the whole run.
        return case.report.whole_run.seconds
    return count_traced_updates(case) * case.seconds / case.iterations


def count_traced_updates(case: Case) -> int:
    end, marks = case.measured.process.notes_of(TraceEnd)[0], case.measured.timeline.marks
    codes = marks.codes[(marks.times_ns > end.anchor_ns) & (marks.times_ns <= end.end_ns)]
    return int(np.sum(codes == protocol.STEP) or np.sum(codes == protocol.UPDATE) or 1)


def device_busy_share(case: Case) -> float:
    """The share of the run in which the device trains. No fix on the host can go below it."""
    traced = find_device_trace(case)
    if traced is None:
        return 0.0
    training = [span for span in traced.phases if span.phase != "validation"]
    return share_of_run(case, keep_launched(traced.trace, training).device.merge().seconds)


def idle_share(case: Case) -> float:
    """The device's idle share of compute, or of all the time in an imported trace."""
    whole = 1.0 if case.report.origin == IMPORTED else case.share("compute")
    return max(0.0, 1 - device_busy_share(case) / (whole or 1.0))


def idle_in_compute(case: Case) -> float:
    """The share of the run in which the device idles during compute.

    Tracing slows the host and widens the gaps, so it is capped by what untraced compute leaves.
    """
    device = case.report.device
    if device is None or not device.idle_seconds_by_phase:
        return 0.0
    seen = share_of_run(case, device.idle_seconds_by_phase.get("compute", 0.0))
    if not case.measured.disturbed:
        return seen
    return max(0.0, min(seen, case.share("compute") - device_busy_share(case)))


@dataclass(frozen=True)
class WhatIf:
    """An effect whose gain comes from replaying the trace with these changes."""

    case: Case
    names: tuple[str, ...]
    gain: Ratio  # of a training step

    def __call__(self, costs: Costs, outlook: Outlook) -> Costs:
        """The saving comes first out of the time that the changes aim at, then out of the rest."""
        step = {label: each for label, each in self.case.costs.items() if _is_in_step(label)}
        gain = Estimate(self.gain.value, self.gain.low, self.gain.high).at(outlook)
        saved = sum(step.values()) * (1 - 1 / gain)
        waits = {label: each for label, each in step.items() if label.phase == "data"}
        work = {label: each for label, each in step.items() if label not in waits}
        kept: dict[Label, Estimate] = {}
        for group in (waits, work) if NO_LOADER_WAIT in self.names else (work, waits):
            if seconds := sum(group.values()):
                share = min(1.0, saved / seconds)
                kept |= dict.fromkeys(group, Estimate.exactly(1 - share))
                saved -= share * seconds
        return keep_share(kept)(costs, outlook)

    @property
    def least_share(self) -> float:
        """The share of the run that training steps would still take, with every batch ready."""
        ready = replay(self.case, *self.names, NO_LOADER_WAIT) or self
        step = sum(each for label, each in self.case.costs.items() if _is_in_step(label))
        return step / self.case.seconds / ready.gain.high


def replay(case: Case, *names: str) -> WhatIf | None:
    """None if the trace cannot tell. The names are keys of `device.what_if`."""
    replayed = replay_trace(case.measured, case.analysis.costs)
    gain = replayed.predict(*names) if replayed else None
    return WhatIf(case, names, gain) if gain else None


def _is_in_step(label: Label) -> bool:
    return label.phase not in BETWEEN_STEPS and label != WORKER_START
