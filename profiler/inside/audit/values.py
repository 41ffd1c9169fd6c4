"""Fingerprints and sizes of the script's values. None means unknown."""

from __future__ import annotations

import enum
import io
import math
import numbers
import os
import pickle
import sys
import zlib
from collections import UserDict
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .. import frames

_MOST_PARTS = 2000  # of one value, beyond which it is unknown
_MOST_ENTRIES, _SAMPLED_ENTRIES = 64, 8  # A longer list or table is known by some of its entries.
_MOST_DEPTH = 8
_SAMPLED_VALUES = 4096  # of a tensor
_LEAST_ROWS = 4  # of a batch, to look for copies among them
_NUMBER_BYTES = 8
_MOST_PICKLED_BYTES = 2**26
_NAMED = (ModuleType, FunctionType, BuiltinFunctionType, type, enum.Enum)
_PLAIN = (numbers.Number, str, bytes, range, slice, os.PathLike, type(None), type(...))
_SEQUENCES, _TABLES = (list, tuple, set, frozenset), (dict, UserDict)


class _UnknownError(Exception):
    pass


def fingerprint(value: Any, is_result: bool = False) -> int | None:
    """A result that says nothing, such as None or a buffer of zeros, is unknown too.

    A long list or table is sampled. That is no evidence of a result's cause, so as an input it is
    unknown, as is any object whose state cannot be seen.
    """
    try:
        parts = tuple(_Fingerprinter(is_result).list_parts(value, 0))
    except Exception:
        return None
    return hash(parts) if any(parts) or not is_result else None


def list_tensors(value: Any, depth: int = 2) -> list[Any]:
    if isinstance(value, sys.modules["torch"].Tensor):
        return [value]
    if depth and isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for each in items for tensor in list_tensors(each, depth - 1)]
    return []


def measure(value: Any, depth: int = 3) -> tuple[int, list[int]]:
    """Its bytes, and the shape of its largest array."""
    package = _package_of(value)
    try:
        if package == "numpy" and _is_mapped(value):
            return 0, []
        if package in ("torch", "numpy", "pyarrow") and hasattr(type(value), "nbytes"):
            return int(value.nbytes), [*map(int, getattr(value, "shape", ()))]
        if package == "pandas":
            return _NUMBER_BYTES * int(value.size), [*value.shape]
        if package == "PIL" and _is_decoded(value):
            return math.prod(value.size) * len(value.getbands()), [*value.size[::-1]]
    except Exception:
        return 0, []
    if isinstance(value, (str, bytes)):
        return len(value), []
    if depth and isinstance(value, _SEQUENCES + _TABLES) and (items := _sample(value)):
        sizes = [measure(each, depth - 1) for each in items]
        return sum(each for each, _ in sizes) * len(value) // len(items), max(sizes)[1]
    return (_NUMBER_BYTES if isinstance(value, numbers.Number) else 0), []


def measure_chunk(value: Any) -> tuple[int, list[int]]:
    """The least that a read decodes of an array in a compressed file."""
    if _package_of(value) not in ("h5py", "zarr") or not (chunk := getattr(value, "chunks", None)):
        return 0, []
    if getattr(value, "compression", True) is None:
        return 0, []
    return math.prod(chunk) * value.dtype.itemsize, [*chunk]


def measure_distinct(inputs: Any, result: Any) -> float:
    """The share of a batch's rows that are not copies, both in the inputs and in the result."""
    torch, outputs = sys.modules["torch"], list_tensors(result)[:1]
    try:
        if not _LEAST_ROWS <= (count := len(outputs[0])) <= _SAMPLED_VALUES:
            return 1.0
        given = [x.detach() for x in list_tensors(inputs) if x.shape[:1] == (count,)]
        rows = [x.reshape(count, -1) for x in (*given, outputs[0].detach())]
        *given, made = (x[:, :: 1 + x.shape[1] // _MOST_PARTS].cpu().double() for x in rows)
        kinds, kind = torch.cat(given, 1).unique(dim=0, return_inverse=True)
        if kinds.min() == kinds.max():  # Constant data is a stand-in for real data.
            return 1.0
        example = made.new_zeros(len(kinds), made.shape[1]).index_copy_(0, kind, made)
        return len(kinds) / count if example[kind].allclose(made, rtol=1e-4, atol=1e-5) else 1.0
    except Exception:
        return 1.0


def _package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_decoded(image: Any) -> bool:
    has_pixels = any(vars(image).get(name) is not None for name in ("_im", "im"))
    return has_pixels and not vars(image).get("tile")


def _sample(items: Any) -> list[Any]:
    items = list(items.values() if isinstance(items, _TABLES) else items)
    return list(items[:: 1 + len(items) // _MOST_ENTRIES])


class _Fingerprinter:
    def __init__(self, may_sample: bool) -> None:
        self._may_sample = may_sample
        self._left = _MOST_PARTS
        self._torch = sys.modules["torch"]

    def list_parts(self, value: Any, depth: int) -> Iterator[object]:
        """Each part is false if it says nothing."""
        self._left -= 1
        torch, package = self._torch, _package_of(value)
        if self._left < 0 or depth > _MOST_DEPTH:
            raise _UnknownError
        if isinstance(value, _PLAIN):
            yield value is not True and value and hash(repr(value))
        elif isinstance(value, (*_NAMED, torch.dtype, torch.device)):
            yield hash(value)
        elif isinstance(value, torch.Tensor):
            yield from self._of_tensor(value, depth)
        elif isinstance(value, torch.nn.Module):
            members = list(torch.nn.Module.modules(value))
            held = (vars(x)[name].values() for x in members for name in ("_parameters", "_buffers"))
            weights = [each for group in held for each in group if each is not None]
            yield id(value), vars(value)["training"], sum(each._version for each in weights)
        elif package == "numpy" and hasattr(value, "tobytes") and not value.dtype.hasobject:
            yield _of_array(value)
        elif package == "PIL" and _is_decoded(value):
            yield zlib.crc32(value.tobytes())
        elif package in ("pandas", "scipy") and measure(value)[0] <= _MOST_PICKLED_BYTES:
            yield zlib.crc32(pickle.dumps(value))
        elif isinstance(value, io.IOBase) and not value.writable():
            yield hash(value.name)  # type: ignore[attr-defined]
        elif isinstance(value, _SEQUENCES + _TABLES):
            entries = list(value.items() if isinstance(value, _TABLES) else value)
            is_sampled = self._may_sample and len(entries) > _MOST_ENTRIES
            for each in entries[:: 1 + len(entries) // _SAMPLED_ENTRIES] if is_sampled else entries:
                yield from self.list_parts(each, depth + 1)
            yield is_sampled and len(entries)
        elif isinstance(value, MethodType):
            yield from self.list_parts((value.__func__, value.__self__), depth)
        elif _is_plain_object(value):
            yield from self.list_parts(vars(value), depth)
        else:
            raise _UnknownError

    def _of_tensor(self, tensor: Any, depth: int) -> Iterator[object]:
        """The sum of its bits, which any change moves, and some values, which show their order."""
        torch = self._torch
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_quantized:
            raise _UnknownError
        tensor = tensor.detach()
        if tensor.layout == torch.sparse_coo:
            yield from self.list_parts((tensor._indices(), tensor._values()), depth)
        elif tensor.layout == torch.sparse_csr:
            yield from self.list_parts((tensor.col_indices(), tensor.values()), depth)
        else:
            tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
            whole = getattr(torch, f"int{8 * tensor.element_size()}")
            bits = tensor.view(whole)
            some = bits[_choose_steps(bits.shape)].cpu().numpy()
            total = int(bits.sum(dtype=whole))
            yield (total or some.any()) and (*tensor.shape, total, zlib.crc32(some.tobytes()))


def _is_mapped(array: Any) -> bool:
    return bool({type(array).__name__, type(array.base).__name__} & {"memmap", "mmap"})


def _of_array(array: Any) -> object:
    if _is_mapped(array):
        raise _UnknownError  # To look would be to read the file.
    array = sys.modules["numpy"].ascontiguousarray(array)
    return bool(array.view("uint8").any()) and (*array.shape, zlib.crc32(array))


def _choose_steps(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Strides that leave no more than `_SAMPLED_VALUES` of a tensor."""
    steps, lengths = [1] * len(shape), list(shape)
    while math.prod(lengths) > _SAMPLED_VALUES:
        longest = lengths.index(max(lengths))
        steps[longest] = 2 * steps[longest] + 1
        lengths[longest] = math.ceil(shape[longest] / steps[longest])
    return tuple(slice(None, None, step) for step in steps)


def _is_plain_object(value: Any) -> bool:
    """One of the user's classes, or a namespace, all of whose state is in its attributes."""
    module = sys.modules.get(type(value).__module__)
    is_users = frames.is_user_file(getattr(module, "__file__", None) or "<built-in>")
    return is_users or type(value).__name__ in ("Namespace", "SimpleNamespace")
