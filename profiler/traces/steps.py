"""Divide a trace into steps, and each step into phases."""

from typing import Literal

import msgspec
import numpy as np

from .events import Trace
from .inferred_phases import Layer, infer_layers
from .intervals import Intervals, Ints, count_between, pick
from .landmarks import STEP, Landmarks, find_landmarks
from .phases import Span

StepSource = Literal["ProfilerStep", "Optimizer.step", "whole trace"]


class Step(msgspec.Struct, frozen=True):
    """In seconds from the trace's origin. The spans are consecutive and fill the step."""

    start: float
    end: float
    spans: tuple[Span, ...]


class Timeline(msgspec.Struct, frozen=True):
    source: StepSource  # What the steps were told from.
    steps: tuple[Step, ...]
    has_loader: bool  # If not, loading was not measured, and lies in `other`.

    @property
    def spans(self) -> list[Span]:
        return [span for step in self.steps for span in step.spans]


def split_steps(trace: Trace) -> Timeline:
    """Each step's host timeline, with the phases and parts that the trace shows."""
    marks = find_landmarks(trace)
    kinds = [trace.operators, trace.annotations, trace.runtime, trace.python]
    recorded = [events for events in kinds if len(events)] or [trace.device]
    # Python frames are open from before the first step until the profiler has stopped.
    if len(recorded) > 1 and recorded[-1] is trace.python:
        recorded.pop()
    first_ns = min(int(events.start_ns[0]) for events in recorded)
    last_ns = max(int(events.end_ns.max()) for events in recorded)

    marked = trace.find(trace.annotations, STEP)
    marked = marked[marked.thread == marks.main_thread]
    cuts_ns = np.unique(np.concatenate([[first_ns, last_ns], marked.start_ns, marked.end_ns]))
    layers = [Layer(Intervals.merge([first_ns], [last_ns]), "other")]
    layers += infer_layers(trace, marks, cuts_ns)
    edges_ns, tops = _flatten(layers)
    phases = np.array([layer.phase for layer in layers])[tops]
    fetches_ns, validations_ns = edges_ns[phases == "data"], edges_ns[phases == "validation"]

    source: StepSource
    if len(marked):
        source, start_ns = "ProfilerStep", marked.start_ns
        end_ns = np.minimum(marked.end_ns, np.append(start_ns[1:], last_ns))
    else:
        source = "Optimizer.step" if len(marks.updates) else "whole trace"
        start_ns = _infer_starts(marks, fetches_ns, validations_ns, first_ns)
        end_ns = np.append(start_ns[1:], last_ns)
    steps = tuple(
        _cut_step(start, end, edges_ns, tops, layers)
        for start, end in zip(start_ns.tolist(), end_ns.tolist(), strict=True)
    )
    return Timeline(source, steps, has_loader=bool(len(marks.fetches) or len(fetches_ns)))


def _flatten(layers: list[Layer]) -> tuple[Ints, Ints]:
    """The instants at which the phase or part changes, and the layer on top from each."""
    ends = [edge for layer in layers for edge in (layer.time.start_ns, layer.time.end_ns)]
    edges_ns = np.unique(np.concatenate([[0], *ends]))
    labels = [(layer.phase, layer.part) for layer in layers]
    tops = np.zeros(len(edges_ns), np.int64)
    for layer in layers:
        tops[layer.time.holds(edges_ns)] = labels.index((layer.phase, layer.part))
    changes = np.append(True, tops[1:] != tops[:-1])
    return edges_ns[changes], tops[changes]


def _infer_starts(marks: Landmarks, fetches_ns: Ints, validations_ns: Ints, first_ns: int) -> Ints:
    """Where iterations begin: at the first training fetch after an update, else as it ends."""
    updates = marks.updates
    if not len(updates):
        return np.array([first_ns])
    gaps = updates.gaps()
    # Validation goes with the update before it, and so does the fetch that ended the epoch.
    validated_ns = pick(validations_ns, np.searchsorted(validations_ns, gaps.end_ns) - 1)
    free_ns = np.maximum(gaps.start_ns, validated_ns)
    fetched = count_between(fetches_ns, free_ns, gaps.end_ns) > 0
    if fetched.any():
        later_ns = fetches_ns[np.searchsorted(fetches_ns, free_ns[fetched])]
    else:
        # Several optimizers on one backward pass are one iteration.
        apart = count_between(marks.backward.start_ns, gaps.start_ns, updates.end_ns[1:]) > 0
        later_ns = gaps.start_ns[apart] if len(marks.backward) else gaps.start_ns
    if len(fetches_ns) and fetches_ns[0] < updates.start_ns[0]:
        first_ns = int(fetches_ns[0])
    return np.append(first_ns, later_ns)


def _cut_step(start_ns: int, end_ns: int, edges_ns: Ints, tops: Ints, layers: list[Layer]) -> Step:
    first = int(np.searchsorted(edges_ns, start_ns, side="right"))
    stop = max(first, int(np.searchsorted(edges_ns, end_ns)))
    times = [edge / 1e9 for edge in (start_ns, *edges_ns[first:stop].tolist(), end_ns)]
    spans = tuple(
        Span(times[row], times[row + 1], layers[top].phase, layers[top].part)
        for row, top in enumerate(tops[first - 1 : stop].tolist())
    )
    return Step(times[0], times[-1], spans)
