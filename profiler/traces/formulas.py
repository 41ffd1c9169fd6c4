"""The arithmetic and the memory traffic of one operator call, from its inputs.

FLOPs follow `torch.utils.flop_counter`: a multiply and an add are two, only matrix products and
convolutions count, and a causal mask saves nothing.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .shapes import Input, Inputs


class Cost(NamedTuple):
    flops: int
    operand: Input  # Its element type is the precision of the arithmetic.
    written_elements: int


class _UncountableError(Exception):
    """The inputs do not tell how much arithmetic there was."""


def count_arithmetic(name: str, inputs: Inputs) -> Cost | None:
    """None if the trace lacks something that the operator's formula needs."""
    try:
        return FORMULAS[name](inputs)
    except (_UncountableError, LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def _product(inputs: Inputs, first: int = 0) -> Cost:
    """Two matrices, batches of matrices or vectors, which are arguments `first` and the next."""
    left, right = inputs[first], inputs[first + 1]
    if not left.dims or not right.dims or "sparse" in (left.layout, right.layout):
        raise _UncountableError
    columns = right.dims[-1] if len(right.dims) > 1 else 1
    return Cost(2 * left.elements * columns, left, math.prod(left.dims[:-1]) * columns)


def _linear(inputs: Inputs, weight: int) -> Cost:
    """A fused linear layer. One that adds a second tensor to its result takes that first."""
    source = inputs[0]
    matrix = inputs[weight + 1] if len(inputs[weight + 1].dims) == 2 else inputs[weight]
    outputs = matrix.elements // source.dims[-1]
    return Cost(2 * source.elements * outputs, source, math.prod(source.dims[:-1]) * outputs)


def _convolution(inputs: Inputs) -> Cost:
    source, weight = inputs[:2]
    stride, padding, dilation, transposed, extra, groups = (each.value for each in inputs[3:9])
    if transposed is None:
        raise _UncountableError
    if not transposed:
        return _forward_convolution(source, weight, stride, padding, dilation)
    sizes = [
        (size - 1) * step - 2 * pad + spread * (kernel - 1) + more + 1
        for size, kernel, step, pad, spread, more in _by_axis(
            source, weight, stride, padding, dilation, extra
        )
    ]
    written = source.dims[0] * weight.dims[1] * groups * math.prod(sizes)
    return Cost(2 * source.elements * math.prod(weight.dims[1:]), source, written)


def _fused_convolution(inputs: Inputs) -> Cost:
    """oneDNN's, in compiled graphs. The weight and bias come just before the three lists."""
    lists = next((n for n, each in enumerate(inputs) if isinstance(each.value, list)), len(inputs))
    padding, stride, dilation = (each.value for each in inputs[lists : lists + 3])
    return _forward_convolution(inputs[0], inputs[lists - 2], stride, padding, dilation)


def _forward_convolution(
    source: Input, weight: Input, stride: list[int], padding: list[int], dilation: list[int]
) -> Cost:
    sizes = [
        (size + 2 * pad - spread * (kernel - 1) - 1) // step + 1
        for size, kernel, step, pad, spread in _by_axis(source, weight, stride, padding, dilation)
    ]
    written = source.dims[0] * weight.dims[0] * math.prod(sizes)
    return Cost(2 * written * math.prod(weight.dims[1:]), source, written)


def _by_axis(source: Input, weight: Input, *settings: list[int]) -> list[tuple[int, ...]]:
    """A setting of one number holds for every axis."""
    axes = len(weight.dims) - 2
    expanded = (setting * axes if len(setting) == 1 else setting for setting in settings)
    return list(zip(source.dims[2:], weight.dims[2:], *expanded, strict=True))


def _convolution_backward(inputs: Inputs) -> Cost:
    """The gradients of the input and of the weight each cost what the forward pass did."""
    gradient, source, weight = inputs[:3]
    transposed, (for_source, for_weight, _) = inputs[7].value, inputs[10].value
    once = 2 * (source if transposed else gradient).elements * math.prod(weight.dims[1:])
    written = for_source * source.elements + for_weight * weight.elements
    return Cost(once * (for_source + for_weight), source, written)


def _attention(inputs: Inputs, *, backward: bool, length_axis: int) -> Cost:
    query, key, value = inputs[1:4] if backward else inputs[:3]
    # Sequences that are packed end to end have three axes, and lengths that no trace records.
    if len(query.dims) != 4:
        raise _UncountableError
    queries = math.prod(query.dims[:-1])
    scores, key_width, value_width = queries * key.dims[length_axis], key.dims[3], value.dims[3]
    if not backward:
        return Cost(2 * scores * (key_width + value_width), query, queries * value_width)
    # The scores are not stored, so they are computed again before the four gradients.
    written = query.elements + key.elements + value.elements
    return Cost(2 * scores * (3 * key_width + 2 * value_width), query, written)


def _recurrent_layer(inputs: Inputs, *, backward: bool) -> Cost:
    """One layer in one direction."""
    source, from_input, from_state = inputs[:3]
    tokens, weights = math.prod(source.dims[:-1]), from_input.elements + from_state.elements
    if backward:
        return Cost(4 * tokens * weights, source, source.elements + weights)
    return Cost(2 * tokens * weights, source, tokens * from_state.dims[1])


def _recurrent_stack(inputs: Inputs, *, backward: bool, buffer: int | None) -> Cost:
    """Every layer and direction at once. Each token meets each weight matrix once."""
    source = inputs[0]
    weights = sum(math.prod(dims) for dims in inputs[1].members or () if len(dims) == 2)
    if not weights and buffer is not None and inputs[buffer].dims:
        weights = inputs[buffer].elements  # With the biases, which are few.
    if not weights:
        raise _UncountableError
    passes = 1 + inputs[-1].value[3] if backward else 1
    return Cost(2 * passes * math.prod(source.dims[:-1]) * weights, source, source.elements)


def _list_attention() -> dict[str, Callable[[Inputs], Cost]]:
    formulas: dict[str, Callable[[Inputs], Cost]] = {}
    for backward in (False, True):
        for kernel in (
            "flash_attention",
            "flash_attention_for_cpu",
            "efficient_attention",
            "cudnn_attention",
            "fused_attention_overrideable",
        ):
            name = f"aten::_scaled_dot_product_{kernel}" + ("_backward" if backward else "")
            formulas[name] = partial(_attention, backward=backward, length_axis=2)
        for kernel, axis in (("flash", 1), ("efficient", 1), ("cudnn", 2)):
            name = f"aten::_{kernel}_attention_" + ("backward" if backward else "forward")
            formulas[name] = partial(_attention, backward=backward, length_axis=axis)
    return formulas


# Operators such as linear, matmul, einsum, lstm and the transformer's fast paths are not here:
# they call these.
FORMULAS: dict[str, Callable[[Inputs], Cost]] = {
    **{f"aten::{name}": _product for name in ("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm")},
    **{
        f"aten::{name}{in_place}": partial(_product, first=1)
        for name in ("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation")
        for in_place in ("", "_")
    },
    "mkldnn::_linear_pointwise": partial(_linear, weight=1),
    "mkl::_mkl_linear": partial(_linear, weight=2),
    "aten::convolution": _convolution,
    "aten::_convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    "mkldnn::_convolution_pointwise": _fused_convolution,
    **_list_attention(),
    "aten::mkldnn_rnn_layer": partial(_recurrent_layer, backward=False),
    "aten::mkldnn_rnn_layer_backward": partial(_recurrent_layer, backward=True),
    "aten::_cudnn_rnn": partial(_recurrent_stack, backward=False, buffer=3),
    "aten::_cudnn_rnn_backward": partial(_recurrent_stack, backward=True, buffer=3),
    "aten::miopen_rnn": partial(_recurrent_stack, backward=False, buffer=None),
    "aten::miopen_rnn_backward": partial(_recurrent_stack, backward=True, buffer=3),
}

# Views, allocations, and operators that move data only if they call another one to do it.
MOVES_NOTHING = re.compile(
    r"^(?!aten::|triton_)|^aten::_?(unsafe_)?("
    r"view(_as\w*)?|reshape\w*|as_strided_?|t_?|transpose_?|permute|numpy_T|mT|movedim|swapaxes"
    r"|expand(_as)?|broadcast_\w+|(un)?squeeze_?|(un)?flatten|select|slice|narrow|unbind|chunk"
    r"|split(_with_sizes)?|diagonal|unfold|alias|detach_?|lift_fresh|resolve_\w+|set_|resize_\w*"
    r"|(new_)?(empty|zeros|ones|full)\w*|to|to_copy|type_as|contiguous|clone|(feature_)?dropout_?"
    r"|result_type|is_\w+|has_\w+|size|stride|item|local_scalar_dense|record_stream|\w+_choice"
    r"|values|indices|nnz|(sparse|dense)_dim)$"
)
# How much of their largest input these touch depends on its values.
_INDEXES = re.compile(r"embedding|index|gather|scatter|take|masked_select|nll_loss|sparse")
# Their result is small, or is one of their arguments and is not read.
_ADDS_NO_OUTPUT = re.compile(
    r"^triton_|pool(?!.*backward)|loss$|::(copy_|fill_|zero_|normal_|uniform_|bernoulli_|sum|mean"
    r"|a?max|a?min|argm..|var\w*|std\w*|all|any|equal|norm|linalg_\w*norm)$"
)


def count_bytes(name: str, inputs: Inputs, cost: Cost | None) -> int | None:
    """Each input read once and the result written once. None if the inputs do not tell.

    A trace has no outputs. Without a formula the result is taken to be like the largest input.
    """
    read = [each.size_bytes for each in inputs]
    if cost:
        return sum(read) + cost.written_elements * cost.operand.element_bytes or None
    # The element type of a list of tensors is not recorded.
    if _INDEXES.search(name) or any(each.members is not None for each in inputs) or not any(read):
        return None
    return sum(read) + (0 if _ADDS_NO_OUTPUT.search(name) else max(read))
