"""What a GPU's trace shows: its busy and idle time, and the gains that replaying it predicts.

The replay is checked and adjusted against the iterations that were not traced.
"""

import weakref
from dataclasses import dataclass, field
from statistics import fmean

from ...store.records import IMPORTED
from ...traces import WHAT_IFS, Replay, Span, attribute_idle, build_replay, measure_device
from ..costs import Costs
from ..measured import MeasuredProcess
from ..schema import Device, Ratio
from .traced import Traced

NO_LOADER_WAIT = "no-loader-wait"

# A replay is not used if it misses the recorded steps by more than this share, or if its steps are
# this many times as long as untraced ones even without the cost of tracing.
_MOST_REPLAY_ERROR = 0.1
_MOST_TRACED_RATIO = 1.25
# Only a few steps are traced, so the low end of a range is at most this share of the likely gain.
_MOST_CERTAIN_SHARE = 0.8
# A smaller share of an iteration than this is within the noise of two or three traced steps.
_LEAST_UNSEEN_SHARE = 0.05
# If removing the wait for workers gains less than this, the wait is only the handing over.
_LEAST_WORKER_BOUND_GAIN = 1.25


@dataclass(frozen=True)
class Replayed:
    replay: Replay
    has_workers: bool
    # Workers fill their queues while the profiler starts, so traced steps may wait for no batch.
    unseen_wait_seconds: float = 0.0
    _gains: dict[frozenset[str], Ratio | None] = field(default_factory=dict)

    @property
    def step_seconds(self) -> float:
        """The step that gains refer to: it has no validation, plots or checkpoints."""
        return self.replay.step_seconds + self.unseen_wait_seconds

    def predict(self, *what_ifs: str) -> Ratio | None:
        """The gain of these changes together. None if the trace cannot tell for one of them."""
        if (key := frozenset(what_ifs)) not in self._gains:
            self._gains[key] = self._predict(what_ifs)
        return self._gains[key]

    def _predict(self, what_ifs: tuple[str, ...]) -> Ratio | None:
        gain = self.replay.predict(*what_ifs)
        if gain is None:
            return None
        before, wait = self.step_seconds, self.unseen_wait_seconds
        gains = gain.likely, min(gain.low, 1 + _MOST_CERTAIN_SHARE * (gain.likely - 1)), gain.high
        likely, low, high = (self.replay.step_seconds / each for each in gains)
        if NO_LOADER_WAIT not in what_ifs and self._is_worker_bound:
            # A shorter step only waits longer for workers, unless the wait was an occasional one.
            likely, low, high = max(before, likely), max(before, low), min(before, high + wait)
        return Ratio(before / likely, before / low, before / high)

    @property
    def _is_worker_bound(self) -> bool:
        if self.unseen_wait_seconds:
            return True
        ready = self.predict(NO_LOADER_WAIT) if self.has_workers else None
        return ready is not None and ready.high > _LEAST_WORKER_BOUND_GAIN


# The report, the fixes and the page all ask for it, and a large trace takes seconds.
_replayed = weakref.WeakKeyDictionary[MeasuredProcess, Replayed | None]()


def replay_trace(measured: MeasuredProcess, costs: Costs) -> Replayed | None:
    """None without a trace of the device's work that replays as it was recorded."""
    if measured not in _replayed:
        _replayed[measured] = _replay(measured, costs)
    return _replayed[measured]


def _replay(measured: MeasuredProcess, costs: Costs) -> Replayed | None:
    traced = measured.traced
    if traced is None:
        return None
    if measured.process.launch.origin == IMPORTED or costs.steady.empty:
        untraced = None
        replay = build_replay(traced.trace)
    else:
        logging = measured.timeline.phase_seconds()["logging"].loc[costs.steady.index]
        untraced = float((costs.steady.sum(axis=1) + logging).mean())
        replay = build_replay(traced.trace, traced.phases, traced.iterations.values(), untraced)
    if replay is None or not replay.step_seconds:
        return None
    if (
        abs(fmean(replay.replayed_seconds) / fmean(replay.recorded_seconds) - 1)
        > _MOST_REPLAY_ERROR
    ):
        return None
    has_workers = bool(len(traced.trace.find(traced.trace.annotations, "MultiProcessing")))
    if untraced is None:
        return Replayed(replay, has_workers)
    if replay.step_seconds > _MOST_TRACED_RATIO * untraced:
        return None
    unseen = min(untraced - replay.step_seconds, float(costs.steady["data"].mean()))
    is_unseen = has_workers and unseen > _LEAST_UNSEEN_SHARE * untraced
    return Replayed(replay, has_workers, unseen if is_unseen else 0.0)


def describe_device(measured: MeasuredProcess, costs: Costs) -> Device | None:
    """Busy and idle time need the trace: the clock's CUDA events do not show gaps in the work."""
    process, traced = measured.process, measured.traced
    name = process.facts.get("device_name")
    time = measure_device(traced.trace) if traced else None
    if traced is None or time is None:
        others = [each for each in process.facts.get("devices", []) if each != "cpu"]
        return Device(name or others[0], what_if=dict.fromkeys(WHAT_IFS)) if others else None
    idle = attribute_idle(traced.trace, _skip_backlog(measured, traced))
    replayed = replay_trace(measured, costs)
    return Device(
        name=name or traced.trace.device_name,
        busy_seconds=time.busy_seconds,
        span_seconds=time.span_seconds,
        idle_seconds=idle.idle_seconds if idle else None,
        idle_seconds_by_phase=idle.seconds_by_phase if idle else None,
        hidden_loader_seconds=idle.hidden_loader_seconds if idle else None,
        communication_seconds=time.communication_seconds,
        what_if={each: replayed.predict(each) if replayed else None for each in WHAT_IFS},
    )


def _skip_backlog(measured: MeasuredProcess, traced: Traced) -> list[Span]:
    """The phases from when the device had finished the work that was queued before the trace.

    The trace lacks that work, so it would look like idle time. The clock's CUDA events show it.
    """
    timeline = measured.timeline
    if measured.process.launch.origin == IMPORTED or not traced.phases:
        return traced.phases
    start_ns = traced.phases[0].start * 1e9 - traced.offset_ns
    mark = max(0, int(timeline.marks_before(round(start_ns))))
    free = (int(timeline.times_ns[mark]) + traced.offset_ns) / 1e9
    return [each._replace(start=min(each.end, max(each.start, free))) for each in traced.phases]
