"""The operators that Python code or the autograd engine called, placed on the phase clock."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...store.records import TraceEnd
from ...traces.events import ATEN
from ...traces.intervals import pick_flags
from ..measured import MeasuredProcess
from ..timeline.labels import Label

_LONGEST_NAME = 48  # characters. Every row of a numpy array of text is as wide as the widest.


@dataclass(frozen=True)
class TracedCalls:
    """One row for each operator that no other `aten` operator called."""

    names: NDArray[np.str_]
    start_ns: NDArray[np.int64]
    seconds: NDArray[np.float64]
    label_of: NDArray[np.int16]
    labels: list[Label]
    iteration_of: NDArray[np.int64]
    end_ns: int  # of the trace

    def within(self, phase: str, *parts: str) -> NDArray[np.bool_]:
        """Which rows lie in the phase, and in one of these parts if any is given."""
        wanted = [x.phase == phase and (not parts or x.part in parts) for x in self.labels]
        return np.array(wanted)[self.label_of]


def place_calls(measured: MeasuredProcess) -> TracedCalls | None:
    timeline, ends = measured.timeline, measured.process.notes_of(TraceEnd)
    if measured.traced is None or not ends or not len(timeline.label_of):
        return None
    trace = measured.traced.trace
    is_aten = trace.match(trace.operators, ATEN)
    calls = trace.operators[is_aten & ~pick_flags(is_aten, trace.operator_parents)]
    start_ns = calls.start_ns - measured.traced.offset_ns
    stretch = timeline.stretches_at(start_ns)
    return TracedCalls(
        names=np.array([name[:_LONGEST_NAME] for name in trace.names], np.str_)[calls.name],
        start_ns=start_ns,
        seconds=calls.duration_ns / 1e9,
        label_of=timeline.label_of[stretch],
        labels=timeline.labels,
        iteration_of=timeline.iterations_of(stretch),
        end_ns=ends[0].end_ns,
    )
