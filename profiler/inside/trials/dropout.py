"""Lets dropout do its work but drop nothing, on both sides of a proof.

Its masks depend on a batch's shape. Without this, less padding could not be told from a model that
minds its padding.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ..patches import Function, Patches

_NEXT_TO_NONE = 1e-12  # 0 would skip the work, and so change the time.
_RATES = {"dropout": (1, "p"), "scaled_dot_product_attention": (4, "dropout_p")}


def mute_dropout(patches: Patches) -> None:
    for function, (position, name) in _RATES.items():
        patches.wrap(f"torch.nn.functional:{function}", partial(_mute, position, name))


def _mute(position: int, name: str, original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], args[position] and _NEXT_TO_NONE, *args[position + 1 :])
        elif name in kwargs:
            kwargs[name] = kwargs[name] and _NEXT_TO_NONE
        return original(*args, **kwargs)

    return wrapper
