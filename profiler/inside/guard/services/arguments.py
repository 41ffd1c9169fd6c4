"""Finds a call's arguments by name, however the caller passed them."""

from __future__ import annotations

import inspect
from typing import Any

from ...patches import Function


def name_arguments(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Unlike `Signature.bind`, this accepts the old keywords that a decorator would take out."""
    return {**dict(zip(inspect.signature(function).parameters, args, strict=False)), **kwargs}
