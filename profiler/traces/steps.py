"""Divide a trace into steps and each step into phases, from the events that torch records."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ..inside.phases import CLAIMS, LIBRARY_FRAMES
from .events import COLLECTIVE_ANNOTATION, COLLECTIVE_OPERATOR, GRAPH_LAUNCH, STEP, Trace
from .intervals import Intervals, Ints, count_between, find_latest, pick
from .landmarks import Landmarks, find_landmarks
from .phases import PhaseMap, Span
from .runtime import find_uploaders, match_waits

StepSource = Literal["ProfilerStep", "Optimizer.step", "whole trace"]


class Step(msgspec.Struct, frozen=True):
    """In seconds from the trace's origin. The spans are consecutive and fill the step."""

    start: float
    end: float
    spans: tuple[Span, ...]


class Timeline(msgspec.Struct, frozen=True):
    source: StepSource  # The events that showed where steps begin.
    steps: tuple[Step, ...]

    @property
    def spans(self) -> list[Span]:
        return [span for step in self.steps for span in step.spans]


class _Layer(NamedTuple):
    time: Intervals
    phase: str
    part: str | None = None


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
    layers = [_Layer(Intervals.merge([first_ns], [last_ns]), "other")]
    layers += _infer_layers(trace, marks, cuts_ns)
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
    return Timeline(source, steps)


def _flatten(layers: list[_Layer]) -> tuple[Ints, Ints]:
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


def _cut_step(start_ns: int, end_ns: int, edges_ns: Ints, tops: Ints, layers: list[_Layer]) -> Step:
    first = int(np.searchsorted(edges_ns, start_ns, side="right"))
    stop = max(first, int(np.searchsorted(edges_ns, end_ns)))
    times = [edge / 1e9 for edge in (start_ns, *edges_ns[first:stop].tolist(), end_ns)]
    spans = tuple(
        Span(times[row], times[row + 1], layers[top].phase, layers[top].part)
        for row, top in enumerate(tops[first - 1 : stop].tolist())
    )
    return Step(times[0], times[-1], spans)


def _infer_layers(trace: Trace, marks: Landmarks, cuts_ns: Ints) -> list[_Layer]:
    """The time of each phase and part. A later layer covers an earlier; the rest is `other`.

    No forward pass reaches across one of `cuts_ns`, which include the trace's two ends.
    """
    fetches = marks.fetches.merge()
    forward, lead_up = _find_forward(marks, cuts_ns)
    closures = marks.updates.holding(marks.backward.start_ns)
    on_main = trace.runtime.thread == marks.main_thread
    uploaders = trace.operators[find_uploaders(trace)]
    validation = _find_validation(marks, int(cuts_ns[-1]))
    # A graph that is replayed runs no operator on the host.
    on_device = match_waits(trace) | trace.match(trace.runtime, GRAPH_LAUNCH)
    layers = [
        _Layer(lead_up | trace.runtime[on_device & on_main].merge(), "compute"),
        _Layer(closures, "compute", "optimizer"),
        _Layer(forward, "compute", "forward"),
        _Layer(uploaders[uploaders.thread == marks.main_thread].merge(), "compute", "to device"),
        _Layer((marks.updates - closures) | marks.resets, "compute", "optimizer"),
        _Layer(marks.backward, "compute", "backward"),
        _Layer(_find_communication(trace, marks), "compute", "communication"),
        _Layer(fetches, "data"),
        _Layer(validation, "validation"),
        _Layer(validation & forward, "validation", "forward"),
        _Layer(validation & fetches, "validation", "data"),
    ]
    frames = trace.python[trace.python.thread == marks.main_thread]
    # Only a trace that was recorded `with_stack` has frames.
    for phase, _, frame_name in reversed(LIBRARY_FRAMES):
        if phase in CLAIMS:
            layers.append(_Layer(trace.find(frames, frame_name.pattern).merge(), phase))
    # A trace that trainprof exported names its phases. Inference then adds only the parts.
    for phase, time in PhaseMap.build(trace, None).split().items():
        parts = [layer for layer in layers if layer.phase == phase and layer.part]
        layers += [_Layer(time, phase), *(part._replace(time=part.time & time) for part in parts)]
    return layers


def _find_forward(marks: Landmarks, cuts_ns: Ints) -> tuple[Intervals, Intervals]:
    """Forward passes, and all the time from a batch's arrival to its backward pass or update."""
    fetches = marks.fetches.merge()
    learning = marks.backward | (marks.updates - marks.updates.holding(marks.backward.start_ns))
    free = Intervals.merge(cuts_ns[:1], cuts_ns[-1:]) - fetches - learning
    edges_ns = np.unique(np.concatenate([free.start_ns, free.end_ns, cuts_ns]))
    inside = free.holds(edges_ns[:-1])
    start_ns, end_ns = edges_ns[:-1][inside], edges_ns[1:][inside]
    after_fetch = np.isin(start_ns, fetches.end_ns)
    after_backward = np.isin(start_ns, marks.backward.end_ns)
    before_backward = np.isin(end_ns, marks.backward.start_ns)
    before_update = np.isin(end_ns, learning.start_ns) & ~before_backward

    operators = marks.operators[~marks.resets.holds(marks.operators.start_ns)]
    first, stop = (np.searchsorted(operators.start_ns, edge) for edge in (start_ns, end_ns))
    has_model = count_between(marks.model_starts_ns, start_ns, end_ns) > 0
    # With no fetch before it, the operators ahead of the model's may be loading done by hand.
    no_fetch = has_model & ~after_fetch
    model_ns = marks.model_starts_ns[np.searchsorted(marks.model_starts_ns, start_ns[no_fetch])]
    outermost = find_latest(operators.start_ns, model_ns)
    first[no_fetch] = np.maximum(first[no_fetch], outermost)

    rows = (has_model | before_backward) & (stop > first)
    forward_ns = operators.start_ns[first[rows]]
    last_ns = np.minimum(operators.end_ns[stop[rows] - 1], end_ns[rows])
    lead_up = Intervals.merge(
        np.where(after_fetch[rows], start_ns[rows], forward_ns),
        np.where(before_backward[rows], end_ns[rows], last_ns),
    )
    whole = (after_fetch | after_backward) & before_update
    lead_up |= Intervals.merge(start_ns[whole], end_ns[whole])
    return Intervals.merge(forward_ns, last_ns), lead_up


def _find_validation(marks: Landmarks, end_ns: int) -> Intervals:
    """Fetches that feed the model and lead to no backward pass or update.

    It takes two such fetches in a row, since one alone may be a teacher's batch or the trace's
    cut-off end. A one-batch pass still has two: the fetch that finds the loader empty is recorded.
    """
    learning_ns = np.union1d(marks.backward.start_ns, marks.updates.start_ns)
    start_ns = marks.fetches.start_ns
    if not len(learning_ns) or not len(start_ns):
        return Intervals.merge([], [])
    next_ns = np.append(start_ns[1:], end_ns)
    no_learning = count_between(learning_ns, start_ns, next_ns) == 0
    feeds_model = no_learning & (count_between(marks.model_starts_ns, start_ns, next_ns) > 0)
    passes = feeds_model & (np.append(no_learning[1:], False) | np.append(False, feeds_model[:-1]))
    # The fetch that ends the pass belongs to it; what follows that fetch does not.
    closing = np.append(False, passes[:-1]) & no_learning & ~passes
    return Intervals.merge(start_ns[passes], next_ns[passes]) | marks.fetches[closing].merge()


def _find_communication(trace: Trace, marks: Landmarks) -> Intervals:
    """Collectives on the main thread, and those elsewhere while the main thread does nothing."""
    time = Intervals.merge([], [])
    working = marks.operators.merge() | marks.backward | marks.updates | marks.resets
    for events in (trace.operators, trace.annotations):
        calls = trace.find(events, f"{COLLECTIVE_OPERATOR}|{COLLECTIVE_ANNOTATION}")
        time |= calls[calls.thread == marks.main_thread].merge() | (calls.merge() - working)
    return time
