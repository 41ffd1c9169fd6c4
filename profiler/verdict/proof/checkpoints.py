"""Looks into checkpoints and other saved arrays, without torch and without running their code."""

import contextlib
import io
import json
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...inside.trials.proof_recorder import SAMPLED_WEIGHTS, choose_stride

Leaf = tuple[str, NDArray[Any] | float]  # with the keys that lead to it

# NumPy has no bfloat16, so it is read as two raw bytes, and widened to float32.
_BFLOAT = "V2"
# NumPy's type for each of torch's kinds of storage, and for each of safetensors' names.
_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": _BFLOAT}
_TYPES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1"}
_TYPES |= {"F32": "<f4", "F64": "<f8", "F16": "<f2", "BF16": _BFLOAT}
_TYPES |= {"I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1"}
_MOST_DEPTH, _ZIP_HEADER_BYTES = 32, 30


class _Tensor(NamedTuple):
    sample: NDArray[Any]


class _Anything(dict[Any, Any]):
    """Stands in for every class and function that a pickle names, and keeps what it is given."""

    def __new__(cls, *args: Any, **_: Any) -> "_Anything":
        return super().__new__(cls)

    def __init__(self, *args: Any, **_: Any) -> None:
        self.update(enumerate(args))

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {"state": state})

    def append(self, item: Any) -> None:
        self[len(self)] = item


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, open_storage: Callable[[str, str], NDArray[Any]]) -> None:
        super().__init__(io.BytesIO(data))
        self._open_storage = open_storage

    def find_class(self, module: str, name: str) -> Any:
        if name.startswith("_rebuild_tensor"):
            return _rebuild_tensor
        kind = name.removesuffix("Storage")
        return _Anything if kind == name else _TYPES.get(kind, "u1")

    def persistent_load(self, storage: Any) -> Any:
        return self._open_storage(storage[2], storage[1])


def read_leaves(path: Path) -> list[Leaf] | None:
    """A sample of each array, and each number. None if the file is of no kind that is known."""
    with contextlib.suppress(Exception):  # It may be anything, or cut off.
        if path.suffix == ".safetensors":
            return list(_read_safetensors(path))
        if path.suffix == ".npy":
            return [("", _sample(np.load(path, mmap_mode="r")))]
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return [(name, _sample(arrays[name])) for name in arrays]
        return list(_walk(_read_torch_file(path), "", _MOST_DEPTH, set()))
    return None


def _read_torch_file(path: Path) -> Any:
    data = np.memmap(path, mode="r")
    with zipfile.ZipFile(path) as archive:
        entries = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        pickled = archive.read(entries["data.pkl"])

    def open_storage(key: str, kind: str) -> NDArray[Any]:
        entry = entries[f"data/{key}"]
        # torch stores it uncompressed. Its zip header ends in the lengths of two further fields.
        start = entry.header_offset + _ZIP_HEADER_BYTES
        start += sum(struct.unpack("<HH", data[start - 4 : start].tobytes()))
        return data[start : start + entry.file_size].view(kind)

    return _Unpickler(pickled, open_storage).load()


def _rebuild_tensor(storage: NDArray[Any], offset: int, shape: Any, strides: Any, *_: Any) -> Any:
    steps = [each * storage.itemsize for each in strides]
    tensor = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)
    return _Tensor(_sample(tensor))


def _read_safetensors(path: Path) -> Iterator[Leaf]:
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            stored = data[start:][slice(*entry["data_offsets"])]
            yield name, _sample(stored.view(_TYPES.get(entry["dtype"], "u1")))


def _sample(array: NDArray[Any]) -> NDArray[Any]:
    values = np.asarray(array.flat[:: choose_stride(array.size, SAMPLED_WEIGHTS)])
    if values.dtype == _BFLOAT:
        values = (values.view("<u2").astype("<u4") << 16).view("<f4")
    return values.astype(float)


def _walk(value: Any, path: str, depth: int, seen: set[int]) -> Iterator[Leaf]:
    if isinstance(value, _Tensor):
        yield path, value.sample
    elif type(value) in (int, float):
        yield path, float(value)
    elif depth and isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            is_series = not isinstance(value, dict) and type(member) in (int, float)
            name = key if isinstance(key, str | int) else ""
            yield from _walk(member, path if is_series else f"{path}.{name}", depth - 1, seen)
