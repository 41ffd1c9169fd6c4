"""The parts of a training loop that torch itself marks in a trace."""

from dataclasses import dataclass

import numpy as np

from .events import BACKWARD, FETCH, STEP, UPDATE, Events, Trace
from .intervals import Intervals, Ints, count_between

# Operators that a model runs and a loader or a metric seldom does.
_MODEL = (
    r"^aten::(linear|addmm|b?mm|matmul|einsum|conv(olution|_transpose|\dd)|embedding|lstm|gru|rnn"
    r"|scaled_dot_product)|^CompiledFunction$|^Torch-Compiled Region"
)


@dataclass(frozen=True, eq=False)
class Landmarks:
    main_thread: int
    operators: Events  # The main thread's outermost ones.
    fetches: Events
    updates: Intervals
    resets: Intervals  # zero_grad
    backward: Intervals  # One interval a pass, on whichever thread it ran.
    model_starts_ns: Ints  # Outside fetches, backward passes and updates.


def find_landmarks(trace: Trace) -> Landmarks:
    thread = find_main_thread(trace)
    annotations = trace.annotations[trace.annotations.thread == thread]
    on_main = trace.operators.thread == thread
    operators = trace.operators[on_main & (trace.operator_parents < 0)]
    fetches = trace.find(annotations, FETCH)

    nodes = trace.find(trace.operators, BACKWARD).merge()
    # The engine's bookkeeping between two nodes is backward too; anything else there ends the pass.
    others_ns = np.append(operators.start_ns, annotations.start_ns)
    others_ns = np.sort(others_ns[~nodes.holds(others_ns)])
    gaps = nodes.gaps()
    empty = count_between(others_ns, gaps.start_ns, gaps.end_ns) == 0
    backward = nodes | Intervals(gaps.start_ns[empty], gaps.end_ns[empty])

    updates = trace.find(annotations, UPDATE).merge()
    model_ns = trace.operators.start_ns[on_main & trace.match(trace.operators, _MODEL)]
    # An update that holds a backward pass runs a closure, and so a forward pass too.
    plain_updates = updates - updates.holding(backward.start_ns)
    return Landmarks(
        main_thread=thread,
        operators=operators,
        fetches=fetches,
        updates=updates,
        resets=trace.find(annotations, r"^Optimizer\.zero_grad#").merge(),
        backward=backward,
        model_starts_ns=model_ns[~(fetches.merge() | backward | plain_updates).holds(model_ns)],
    )


def find_main_thread(trace: Trace) -> int:
    for events in (
        trace.find(trace.annotations, STEP),
        trace.find(trace.annotations, UPDATE),
        trace.find(trace.operators, _MODEL),
        trace.operators,
        trace.annotations,
    ):
        if len(events):
            # The first, not the busiest: the autograd thread often runs the most operators.
            return int(events.thread[0])
    return -1
