"""The arithmetic of each operator in a trace, counted once however the operators nest."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .events import GRAPH_LAUNCH, Trace
from .formulas import FORMULAS, MOVES_NOTHING, count_arithmetic, count_bytes
from .intervals import Floats, Ints, Mask, find_outermost, pick
from .precision import match_format, match_matrix_kernels
from .shapes import describe_shapes

# Names of operators that multiply matrices, either through one with a formula or in native code.
_MAY_MULTIPLY = re.compile(
    r"^triton_tem_|^(?!.*autograd::)\w+::(?!.*(choice|reorder|flatten|pack$|_cell|(?<=::)_use_))"
    r".*((?<!fbge)mm(_|$)|matmul|(::|_)linear(_|$)|conv(olution|\dd|_)|attention|attn|rnn|lstm|gru$"
    r"|transformer)"
)


@dataclass(frozen=True, eq=False)
class Work:
    """Columns with one entry for each row of `trace.operators`. NaN means "cannot be counted".

    Work is entered on one row, its owner, and covers all that this row calls. The rows above and
    below an owner have 0, so any rows can be summed, and an owner's rate is its work over its
    whole duration.
    """

    flops: Floats
    moved_bytes: Floats  # The least traffic to and from memory; an estimate if `flops` is 0.
    precision: NDArray[np.object_]  # fp32, tf32, bf16, fp16, fp64 ...; None if not known.
    shapes: NDArray[np.object_]  # Such as "64x128, 128x10"; None if not recorded.
    owner: Ints  # The row itself, one that called it, or -1 for a wrapper or a view.
    has_hidden_work: bool  # A CUDA graph or a matrix kernel was launched outside every operator.


def count_work(trace: Trace) -> Work:
    """The FLOPs, bytes, precision and shapes of every operator call."""
    operators, parents = trace.operators, trace.operator_parents
    flops, moved_bytes, precision, shapes = _count_calls(trace)

    # Under autocast an operator calls itself again, with the inputs that it really computes on.
    repeats = np.zeros(len(operators), bool)
    repeats[parents[pick(operators.name, parents) == operators.name]] = True
    counted = ~np.isnan(flops) & ~repeats
    counted &= find_outermost(parents, counted) == np.arange(len(operators))

    launches = np.append(
        trace.launches[match_matrix_kernels(trace)],
        np.flatnonzero(trace.match(trace.runtime, GRAPH_LAUNCH)),
    )
    launchers = pick(trace.runtime_parents, launches)
    # An opaque operator multiplies matrices, but the trace does not tell how much.
    opaque = trace.select(operators, lambda name: name in FORMULAS or _MAY_MULTIPLY.search(name))
    opaque &= ~counted & ~_match_callers(parents, counted)
    opaque[launchers[launchers >= 0]] = True
    opaque &= find_outermost(parents, counted) < 0
    opaque &= ~_match_callers(parents, opaque)

    arithmetic = counted | opaque
    moves = ~trace.select(operators, MOVES_NOTHING.search) & ~repeats
    moves &= ~_match_callers(parents, arithmetic)
    # A compiled graph can launch a CUDA graph and call countable operators too.
    owner = np.where(arithmetic, np.arange(len(operators)), -1)
    owner = np.where(owner < 0, find_outermost(parents, arithmetic | moves), owner)
    owns = owner == np.arange(len(operators))

    in_tf32 = pick(owner, trace.launchers[match_format(trace, "tf32")])
    precision[in_tf32[in_tf32 >= 0]] = "tf32"
    return Work(
        flops=np.where(counted, flops, np.where(opaque, np.nan, 0.0)),
        moved_bytes=np.where(opaque, np.nan, np.where(owns, moved_bytes, 0.0)),
        precision=precision,
        shapes=shapes,
        owner=owner,
        has_hidden_work=bool((launchers[launches >= 0] < 0).any()),
    )


def _match_callers(parents: Ints, called: Mask) -> Mask:
    """Which rows called one of these, directly or not."""
    callers = np.zeros(len(parents), bool)
    rows = parents[called]
    while len(rows := rows[rows >= 0]):
        callers[rows] = True
        rows = parents[np.unique(rows)]
    return callers


def _count_calls(trace: Trace) -> tuple[Floats, Floats, NDArray[np.object_], NDArray[np.object_]]:
    """Each row's figures as if it stood alone. Calls that are alike are worked out once."""
    operators = trace.operators
    codes = operators.inputs.astype(np.int64) * len(trace.names) + operators.name
    _, examples, groups = np.unique(codes, return_index=True, return_inverse=True)
    flops, moved_bytes = np.full((2, len(examples)), np.nan)
    precision, shapes = np.full((2, len(examples)), None, object)
    for group, row in enumerate(examples.tolist()):
        name, inputs = trace.names[operators.name[row]], trace.read_inputs(row)
        if inputs is None:
            continue
        cost = count_arithmetic(name, inputs) if name in FORMULAS else None
        size_bytes = count_bytes(name, inputs, cost)
        flops[group] = cost.flops if cost else np.nan
        moved_bytes[group] = np.nan if size_bytes is None else size_bytes
        tensors = [cost.operand] if cost else inputs
        precision[group] = next((each.dtype for each in tensors if each.dtype), None)
        shapes[group] = describe_shapes(inputs)
    return flops[groups], moved_bytes[groups], precision[groups], shapes[groups]
