"""Tensors that an autograd graph has saved, and what held the memory as it ran out."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import frames

Place = tuple[str, int, str]

_MOST_NODES = 100_000
_MOST_ROWS = 60
_LAYER = re.compile(r".*?\b\d+\b|[^.]*")  # such as `blocks.3`, or else `head`
_LOSS = re.compile("Loss|LogSoftmax|CrossEntropy")


def storage_of(tensor: Any) -> tuple[int, int]:
    """An identity that views share, and the size in bytes."""
    try:
        tensor = vars(tensor).get("_local_tensor", tensor)  # this rank's shard
        if tensor.is_sparse:
            tensor = tensor._values()
        storage = tensor.untyped_storage()
        return storage._cdata, 0 if tensor.is_meta else int(storage.nbytes())
    except Exception:  # Lazy weights, and some subclasses, have no storage.
        return 0, 0


def list_nodes(roots: list[Any]) -> list[Any]:
    waiting, seen = list(roots), set(roots)
    while waiting and len(seen) < _MOST_NODES:
        below = {each for each, _ in waiting.pop().next_functions if each is not None} - seen
        seen |= below
        waiting += below
    return list(seen)


def list_saved(node: Any, names: dict[type, list[str]]) -> Iterator[Any]:
    """Its tensors as they are stored: unpacking one could recompute a checkpointed block."""
    if type(node) not in names:
        names[type(node)] = [each for each in dir(node) if each.startswith("_raw_saved_")]
    for name in names[type(node)]:
        with contextlib.suppress(RuntimeError):  # freed by an earlier backward pass
            saved = getattr(node, name)
            yield from [each.data for each in (saved if type(saved) is tuple else (saved,))]


def describe_held(
    torch: Any, models: list[Any], roots: list[Any], steps: list[tuple[FrameType, int]]
) -> list[dict[str, Any]]:
    """A saved tensor goes to the layer whose weight the forward pass had used last."""
    lines = [(x, (x.f_code.co_filename, line, frames.function_name(x.f_code))) for x, line in steps]
    own = [each for each in lines if frames.is_user_file(each[1][0])]
    fallback = own[-1][1] if own else None
    owners = dict(each for model in models for each in _list_owners(torch, model, "", fallback))
    weights = (x for model in models for x in torch.nn.Module.parameters(model))
    seen, rows = {storage_of(each)[0] for each in weights}, dict[object, dict[str, Any]]()

    def add(tensor: Any, kind: str, layer: str | None, place: Place | None, is_loss: bool) -> None:
        identity, size = storage_of(tensor)
        if size and identity not in seen:
            seen.add(identity)
            blank = {"place": place, "kind": kind, "layer": layer, "is_loss": is_loss, "bytes": 0}
            row = rows.setdefault((kind, layer, place, is_loss), blank)
            if size > row["bytes"] // 2:
                row |= {"shape": [*tensor.shape], "dtype": str(tensor.dtype).rpartition(".")[2]}
            row["bytes"] += size

    owner, names = (None, fallback), dict[type, list[str]]()
    for node in sorted(list_nodes(roots), key=lambda each: each._sequence_nr()):
        used = (id(getattr(each, "variable", None)) for each, _ in node.next_functions)
        owner = next((owners[each] for each in used if each in owners), owner)
        for tensor in list_saved(node, names):
            add(tensor, "saved for backward", owner[0], owner[1], bool(_LOSS.search(node.name())))
    for frame, place in reversed(own):
        for value in list(frame.f_locals.values()):
            if isinstance(value, torch.Tensor):
                add(value, "temporary", None, place, False)
    return sorted(rows.values(), key=lambda row: -row["bytes"])[:_MOST_ROWS]


def _list_owners(torch: Any, module: Any, path: str, place: Place | None) -> Iterator[Any]:
    """For each weight's id, its layer and the nearest `forward` that is the user's."""
    code = getattr(getattr(type(module), "forward", None), "__code__", None)
    if code is not None and frames.is_user_file(code.co_filename):
        place = code.co_filename, code.co_firstlineno, frames.function_name(code)
    layer = _LAYER.findall(path)[0]
    layer = f"layer {layer}" if layer.isdecimal() else layer or type(module).__name__
    yield from ((id(each), (layer, place)) for each in vars(module)["_parameters"].values())
    for name, child in torch.nn.Module.named_children(module):
        yield from _list_owners(torch, child, f"{path}.{name}".lstrip("."), place)
