"""What waited for what: device work for its launch and for streams, and the host for the device."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..events import COPY, UPDATE, Events, Kind, Trace
from ..intervals import Intervals, Ints, Mask, count_between, find_latest, pick, pick_flags
from ..runtime import find_callers, find_copiers, match_uploads, match_waits

# Work starts within a few microseconds of being able to. A longer delay had a cause of its own.
PROMPT_NS = 20_000
# A launch blocks when the driver's queue, of about a thousand entries, is full. One launch can
# take two entries.
_FULL_QUEUE_LAUNCHES = 500
_WHOLE_DEVICE = r"(Device|Ctx)Synchronize|^(cuda|hip)Free$"
_READS = r"^aten::(item|_local_scalar_dense|is_nonzero|equal|allclose)$"


@dataclass(frozen=True, eq=False)
class Streams:
    """The device's events in the order of their launch, so each depends only on earlier ones."""

    events: Events
    rows: Ints  # In trace.device.
    calls: Ints  # In trace.runtime, or -1.
    launched_ns: Ints  # -1 for the backlog: work that was queued before the trace began.
    previous: Ints  # The event before it on its stream, or -1.
    others: dict[int, list[int]]  # The events on other streams that it waited for.

    def estimate_delays(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each event, the least time from its launch, and from the end of what it follows.

        These are the trace's means. An event keeps its own delay only if that is over `PROMPT_NS`.
        """
        start_ns, end_ns = self.events.start_ns, self.events.end_ns
        free_ns = pick(end_ns, self.previous)
        for event, others in self.others.items():
            free_ns[event] = max(free_ns[event], *end_ns[others])
        since_launch, since_free = start_ns - self.launched_ns, start_ns - free_ns
        idle = self.launched_ns >= free_ns
        queued = self.launched_ns + PROMPT_NS < free_ns
        late = abs(np.minimum(since_launch, since_free)) > PROMPT_NS

        def mean(delays_ns: Ints, rows: Mask) -> float:
            return float(delays_ns[rows & ~late].mean()) if (rows & ~late).any() else 0.0

        return (
            np.where(late & idle, since_launch, mean(since_launch, idle)),
            np.where(late & ~idle, since_free, mean(since_free, queued)),
        )


def link_streams(trace: Trace, blocking: Mask) -> Streams:
    """`blocking` marks the runtime calls that return only when their own work is done."""
    device, calls = trace.device, trace.launches
    # Other calls can be slow before they hand their work over, as when a kernel is first loaded.
    handed_ns = np.minimum(pick(trace.runtime.end_ns, calls), device.start_ns)
    at_start = (calls < 0) | pick_flags(blocking, calls)
    launched_ns = np.where(at_start, trace.launched_ns, np.maximum(trace.launched_ns, handed_ns))
    for own in _list_streams(device.thread):
        # Two threads can race to one stream; the order in which it ran their work decides.
        launched_ns[own] = np.minimum.accumulate(launched_ns[own][::-1])[::-1]

    rows = np.argsort(launched_ns, kind="stable")
    events, launched_ns = device[rows], launched_ns[rows]
    previous = np.full(len(rows), -1, np.int64)
    for own in _list_streams(events.thread):
        previous[own[1:]] = own[:-1]
    others = _link_across(trace, events, launched_ns, previous)
    return Streams(events, rows, calls[rows], launched_ns, previous, others)


def _link_across(
    trace: Trace, events: Events, launched_ns: Ints, previous: Ints
) -> dict[int, list[int]]:
    """A trace says that a stream was told to wait, but not for what. The times narrow it down."""
    orders_ns = trace.find(trace.runtime, "StreamWaitEvent").start_ns
    told = count_between(orders_ns, pick(launched_ns, previous), launched_ns) > 0
    told |= events.kind == Kind.COMMUNICATION  # A collective always waits for its input.
    ready_ns = np.maximum(launched_ns, pick(events.end_ns, previous))
    late = events.start_ns - ready_ns > PROMPT_NS

    others: dict[int, list[int]] = {}
    candidates = np.flatnonzero(told | late)
    for own in _list_streams(events.thread):
        rows = candidates[events.thread[candidates] != events.thread[own[0]]]
        # Places on the other stream: of the last event launched before, and the last finished.
        launched = np.searchsorted(own, rows) - 1
        ends_ns = np.maximum.accumulate(events.end_ns[own])
        finished = np.minimum(launched, find_latest(ends_ns, events.start_ns[rows]))
        held_up = late[rows] & (pick(ends_ns, finished) > ready_ns[rows])
        linked = (finished >= 0) & (held_up | (told[rows] & (finished == launched)))
        for event, other in zip(rows[linked].tolist(), own[finished[linked]].tolist(), strict=True):
            others.setdefault(event, []).append(other)
    return others


def _list_streams(threads: NDArray[np.int32]) -> list[Ints]:
    """The rows of each stream's events."""
    return [np.flatnonzero(threads == thread) for thread in np.unique(threads)]


@dataclass(frozen=True, eq=False)
class Waits:
    """One row for each call and each device event that it could not return before, in order."""

    calls: Ints  # In trace.runtime.
    events: Ints  # In Streams.events.
    released_ns: Ints  # When the call had no more to wait for.
    early_ns: Ints  # How long before the event's end the call returned, as an upload's may.
    blocked: Intervals


def match_blocking(trace: Trace) -> Mask:
    """Which runtime calls return only when device work is done."""
    blocking = match_waits(trace) | trace.match(trace.runtime, _WHOLE_DEVICE)
    # A large copy from pageable memory is staged piece by piece, once its stream has reached it.
    staged = match_uploads(trace) & trace.match(trace.device, "Pageable")
    staged &= trace.device.start_ns < pick(trace.runtime.end_ns, trace.launches)
    blocking[trace.launches[staged]] = True
    return blocking


def link_waits(trace: Trace, streams: Streams, blocking: Mask, training: Mask) -> Waits:
    """`training` marks the runtime calls of the threads that run the loop and its backward pass."""
    runtime, end_ns = trace.runtime, streams.events.end_ns
    by_end = np.argsort(end_ns)
    launched = np.searchsorted(streams.launched_ns, runtime.start_ns, "right")
    finished = np.searchsorted(end_ns[by_end], runtime.end_ns, "right")
    last_finished = pick(by_end, finished - 1)

    # A copy waits for itself. Torch waits on a stream straight after it has launched on it.
    own = np.full(len(runtime) + 1, -1, np.int64)
    own[streams.calls] = np.arange(len(end_ns))
    own = own[:-1]
    on_stream = pick(end_ns, launched - 1) <= runtime.end_ns + PROMPT_NS
    on_stream &= trace.match(runtime, "StreamSynchronize")
    awaited = np.where(on_stream, launched - 1, last_finished)
    awaited = np.where(blocking & (own >= 0), own, np.where(awaited < launched, awaited, -1))

    queue_full = (own >= 0) & (launched - finished >= _FULL_QUEUE_LAUNCHES)
    queue_full &= pick(end_ns, last_finished) > runtime.start_ns
    whole = training & trace.match(runtime, _WHOLE_DEVICE)
    single = np.flatnonzero(training & (blocking | queue_full) & ~whole)
    everywhere = np.flatnonzero(whole)
    lasts = [
        pick(stream, np.searchsorted(stream, launched[everywhere]) - 1)
        for stream in _list_streams(streams.events.thread)
    ]
    calls = np.concatenate([single, *[everywhere] * len(lasts)])
    events = np.concatenate([awaited[single], *lasts])
    calls, events = calls[events >= 0], events[events >= 0]

    released_ns = np.clip(end_ns[events], runtime.start_ns[calls], runtime.end_ns[calls])
    order = np.argsort(released_ns, kind="stable")
    return Waits(
        calls=calls[order],
        events=events[order],
        released_ns=released_ns[order],
        early_ns=np.maximum(0, end_ns[events] - released_ns)[order],
        blocked=Intervals.merge(runtime.start_ns[calls], released_ns),
    )


def find_reads(trace: Trace) -> Ints:
    """The operators that fetched values for the user's code: `.item()`, `.cpu()`, `.tolist()`.

    Operators such as `nonzero` wait too, but must, to learn the size of their result.
    """
    callers = find_copiers(trace, trace.match(trace.device, "DtoH"))
    is_read = trace.match(trace.operators, f"{_READS}|{COPY}")
    # ROCm's reads do not always show a copy.
    waiting = find_callers(trace, np.flatnonzero(match_waits(trace)))
    waiting = waiting[pick_flags(trace.match(trace.operators, _READS), waiting)]
    reads = np.union1d(callers[is_read[callers]], waiting)
    return np.setdiff1d(reads, _find_scaler_reads(trace, reads))


def _find_scaler_reads(trace: Trace, reads: Ints) -> Ints:
    """GradScaler checks the gradients, and reads the result just before it steps or skips."""
    operators = trace.operators
    checks_ns = trace.find(operators, "_amp_foreach_non_finite_check").start_ns
    decided_ns = np.union1d(
        trace.find(trace.annotations, UPDATE).start_ns,
        trace.find(operators, "_amp_update_scale").start_ns,
    )
    next_ns = pick(decided_ns, np.searchsorted(decided_ns, checks_ns))
    last = pick(reads, np.searchsorted(operators.start_ns[reads], next_ns) - 1)
    return last[pick(operators.start_ns, last) > checks_ns]
