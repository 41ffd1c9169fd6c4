"""Infer the host's phases from a trace that was recorded without trainprof."""

from typing import NamedTuple

import numpy as np

from ..inside.phases import CLAIMS, LIBRARY_FRAMES
from .events import Trace
from .intervals import Intervals, Ints, count_between
from .landmarks import Landmarks
from .phases import PhaseMap
from .runtime import find_uploaders, match_waits

_COMMUNICATION = r"^(c10d::|_c10d_functional::|nccl:|gloo:|record_param_comms)"


class Layer(NamedTuple):
    time: Intervals
    phase: str
    part: str | None = None


def infer_layers(trace: Trace, marks: Landmarks, cuts_ns: Ints) -> list[Layer]:
    """What claims the host's time. A later layer covers an earlier; the rest is `other`.

    No forward pass reaches across one of `cuts_ns`, which include the trace's two ends.
    """
    fetches = marks.fetches.merge()
    forward, lead_up = _find_forward(marks, cuts_ns)
    closures = marks.updates.holding(marks.backward.start_ns)
    on_main = trace.runtime.thread == marks.main_thread
    uploaders = find_uploaders(trace)
    validation = _find_validation(marks, int(cuts_ns[-1]))
    # A graph that is replayed runs no operator on the host.
    on_device = match_waits(trace) | trace.match(trace.runtime, r"GraphLaunch")
    layers = [
        Layer(lead_up | trace.runtime[on_device & on_main].merge(), "compute"),
        Layer(closures, "compute", "optimizer"),
        Layer(forward, "compute", "forward"),
        Layer(uploaders[uploaders.thread == marks.main_thread].merge(), "compute", "to device"),
        Layer((marks.updates - closures) | marks.resets, "compute", "optimizer"),
        Layer(marks.backward, "compute", "backward"),
        Layer(_find_communication(trace, marks), "compute", "communication"),
        Layer(fetches, "data"),
        Layer(validation, "validation"),
        Layer(validation & forward, "validation", "forward"),
        Layer(validation & fetches, "validation", "data"),
    ]
    frames = trace.python[trace.python.thread == marks.main_thread]
    for phase, _, sign in reversed(LIBRARY_FRAMES):  # Only a trace recorded with_stack has frames.
        if phase in CLAIMS:
            layers.append(Layer(trace.find(frames, sign.pattern).merge(), phase))
    # A trace of our own states its phases; inference then adds only the parts.
    for phase, time in PhaseMap.build(trace, None).split().items():
        parts = [layer for layer in layers if layer.phase == phase and layer.part]
        layers += [Layer(time, phase), *(part._replace(time=part.time & time) for part in parts)]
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
    unfed = has_model & ~after_fetch
    model_ns = marks.model_starts_ns[np.searchsorted(marks.model_starts_ns, start_ns[unfed])]
    outermost = np.searchsorted(operators.start_ns, model_ns, side="right") - 1
    first[unfed] = np.maximum(first[unfed], outermost)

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
    idle = count_between(learning_ns, start_ns, next_ns) == 0
    fed = idle & (count_between(marks.model_starts_ns, start_ns, next_ns) > 0)
    follows_idle = np.append(False, idle[:-1])
    precedes_idle = np.append(idle[1:], False)
    passes = fed & (precedes_idle | (follows_idle & np.append(False, fed[:-1])))
    # The fetch that ends the pass belongs to it; what follows that fetch does not.
    closing = np.append(False, passes[:-1]) & idle & ~passes
    return Intervals.merge(start_ns[passes], next_ns[passes]) | marks.fetches[closing].merge()


def _find_communication(trace: Trace, marks: Landmarks) -> Intervals:
    """Collectives on the main thread, and those elsewhere while the main thread does nothing."""
    time = Intervals.merge([], [])
    working = marks.operators.merge() | marks.backward | marks.updates | marks.resets
    for events in (trace.operators, trace.annotations):
        calls = trace.find(events, _COMMUNICATION)
        time |= calls[calls.thread == marks.main_thread].merge() | (calls.merge() - working)
    return time
