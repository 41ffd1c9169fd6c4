"""What an operator was called with, where the trace was recorded with `record_shapes=True`."""

import math
from typing import Any, NamedTuple

import msgspec

# Torch's name for an element type: ours, and its size in bytes.
_TYPES = {
    "double": ("fp64", 8),
    "float": ("fp32", 4),
    "c10::Half": ("fp16", 2),
    "c10::BFloat16": ("bf16", 2),
    "c10::Float8": ("fp8", 1),
    "c10::complex<float>": ("complex64", 8),
    "c10::complex<double>": ("complex128", 16),
    "long int": ("int64", 8),
    "long": ("int64", 8),
    "long long": ("int64", 8),
    "int": ("int32", 4),
    "short int": ("int16", 2),
    "short": ("int16", 2),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
}
_SHOWN_TENSORS = 4


class Input(NamedTuple):
    """One argument. Only a tensor has a `dtype`, and only a list of tensors has `members`."""

    dims: tuple[int, ...] = ()
    dtype: str | None = None  # Such as fp32, bf16 or int64.
    element_bytes: int = 0
    strides: tuple[int, ...] | None = None  # None in old traces; empty for a sparse tensor.
    value: Any = None  # A number, a flag or a list of them, where the trace has it.
    members: tuple[tuple[int, ...], ...] | None = None  # Empty if the list was too long to record.

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def size_bytes(self) -> int:
        """An expanded tensor repeats its elements, which are in memory once."""
        strides = self.strides or (1,) * len(self.dims)
        held = (size for size, stride in zip(self.dims, strides, strict=False) if stride)
        return math.prod(held) * self.element_bytes

    @property
    def layout(self) -> str | None:
        """contiguous, channels-last, strided or sparse. None if it is not known."""
        if self.strides is None or self.dtype is None:
            return None
        if len(self.strides) != len(self.dims):
            return "sparse"  # Or in a library's own blocked format.
        axes = list(range(len(self.dims)))
        if self._is_packed(axes):
            return "contiguous"
        is_channels_last = len(axes) in (4, 5) and self._is_packed([0, *axes[2:], 1])
        return "channels-last" if is_channels_last else "strided"

    def _is_packed(self, axes: list[int]) -> bool:
        expected = 1
        for axis in reversed(axes):
            if self.strides and self.dims[axis] != 1 and self.strides[axis] != expected:
                return False
            expected *= self.dims[axis]
        return True


Inputs = tuple[Input, ...]


def parse_inputs(text: bytes) -> Inputs | None:
    """Decode the reader's `[dims, types, strides, values]`. None if it has an unknown form."""
    try:
        dims, *others = msgspec.json.decode(text)
        columns = (column or [None] * len(dims) for column in others)
        return tuple(_parse_input(*row) for row in zip(dims, *columns, strict=True))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None


def describe_shapes(inputs: Inputs) -> str:
    """The first few tensors' sizes, such as `32x3x224x224, 64x3x7x7`."""
    sizes = [dims for each in inputs for dims in each.members or (each.dims,) if dims]
    words = ["x".join(map(str, dims)) for dims in sizes[:_SHOWN_TENSORS]]
    return ", ".join([*words, "..."] if len(sizes) > _SHOWN_TENSORS else words)


def read_shapes(description: str) -> list[tuple[int, ...]]:
    """The sizes that `describe_shapes` wrote."""
    words = (word for word in description.split(", ") if word[:1].isdecimal())
    return [tuple(map(int, word.split("x"))) for word in words]


def _parse_input(dims: Any, kind: Any, strides: Any, value: Any) -> Input:
    if kind == "TensorList" or (dims and isinstance(dims[0], list)):
        return Input(members=tuple(_parse_sizes(member) for member in dims))
    dtype, element_bytes = _TYPES.get(str(kind).partition("_")[0], (None, 0))
    return Input(
        dims=_parse_sizes(dims),
        dtype=dtype,
        element_bytes=element_bytes,
        strides=None if strides is None else _parse_sizes(strides),
        value=_parse_value(value) if value else None,
    )


def _parse_sizes(sizes: Any) -> tuple[int, ...]:
    return tuple(map(int, sizes))


def _parse_value(text: Any) -> Any:
    try:
        return msgspec.json.decode(str(text).lower().removesuffix("."))
    except msgspec.DecodeError:
        return None
