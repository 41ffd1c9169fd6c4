"""Corrects the host's timestamps for a device that lags behind the host."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...store.run import Marks
from ...traces import Trace, find_exposed, measure_lags
from .labels import COMMUNICATION, OVERHEAD, Label
from .timeline import Timeline


def device_times(marks: Marks, lags: Marks) -> NDArray[np.int64]:
    """For each mark, when the device had done all that was queued before it.

    On these times, work counts for the phase that queued it, and a wait that it hides counts for
    nothing. `lags` are stored like marks: a mark's time, with the lag in microseconds as the code.
    """
    if not len(lags.codes) or not len(marks.codes):
        return marks.times_ns
    passed_ns = np.append(0, lags.times_ns + lags.codes.astype(np.int64) * 1000)
    latest = np.searchsorted(lags.times_ns, marks.times_ns, side="right")
    times_ns: NDArray[np.int64] = np.maximum(marks.times_ns, passed_ns[latest])
    return np.maximum.accumulate(times_ns)


def imported_device_times(marks: Marks, trace: Trace) -> NDArray[np.int64]:
    """`device_times` for an imported trace, from the lags that capture would have recorded."""
    lags_us = np.rint(measure_lags(trace, marks.times_ns) / 1000).astype(np.uint32)
    times_ns = device_times(marks, Marks(marks.times_ns, lags_us))
    # The device's work may hide every fetch. Each stretch keeps a nanosecond, since a phase with
    # no time at all is reported as not measured.
    kept_ns = np.cumsum(np.diff(marks.times_ns, prepend=marks.times_ns[:1]) > 0, dtype=np.int64)
    return np.maximum.accumulate(times_ns - kept_ns) + kept_ns


def split_off_communication(timeline: Timeline, trace: Trace) -> Timeline:
    """Exposed collectives become the part `communication`, whichever phase queued them.

    The host only launches them, so the clock's own stretches of that part are plain compute.
    """
    exposed = find_exposed(trace)
    if not len(exposed):
        return timeline
    seconds, span = timeline.seconds.copy(), timeline.stretches(0, timeline.iterations)
    plain = Label("compute")
    if COMMUNICATION in timeline.labels and plain in timeline.labels:
        seconds[plain], seconds[COMMUNICATION] = seconds[plain] + seconds[COMMUNICATION], 0.0
    rows = np.repeat(seconds.index, np.diff(timeline.cuts))
    inside = pd.Series(np.diff(exposed.sum_before(timeline.times_ns))[span] / 1e9)
    moved = inside.groupby([rows, timeline.label_of[span]]).sum().unstack(fill_value=0)
    labels = list(dict.fromkeys([*timeline.labels, COMMUNICATION]))
    seconds[COMMUNICATION] = seconds.get(COMMUNICATION, 0.0)
    for number, each in moved.reindex(seconds.index, fill_value=0.0).items():
        label = labels[int(str(number))]
        if label != OVERHEAD and label.phase != "validation":
            source = plain if label == COMMUNICATION and plain in labels else label
            seconds[source] = (seconds[source] - each).clip(lower=0.0)
            seconds[COMMUNICATION] += each
    return replace(timeline, labels=labels, seconds=seconds)
