"""Finds the data set's largest list of Python objects, which each worker copies as it reads."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable
from typing import Any

_LEAST_ITEMS = 1000
_WEIGHED_ITEMS = 8
_MOST_DEPTH = 5
# Reading an array touches its header alone, and so copies none of its data.
_HEADER_BYTES = 128


def describe_records(holders: Iterable[tuple[str, dict[str, Any]]]) -> dict[str, Any] | None:
    """`holders` are the names and the attributes of a data set and of those inside it."""
    found: list[dict[str, Any]] = [
        {
            "holder": holder,
            "name": name,
            "count": len(value),
            "bytes": _weigh(value, _MOST_DEPTH),
        }
        for holder, attributes in holders
        for name, value in attributes.items()
        if type(value) in (list, tuple, dict) and len(value) >= _LEAST_ITEMS
    ]
    return max(found, key=lambda each: each["bytes"], default=None)


def _weigh(value: Any, depth: int) -> int:
    """An estimate, from a few of each container's items. A dictionary's keys are often shared."""
    kind = type(value)
    if kind in (str, bytes, int, float):
        return min(sys.getsizeof(value), 4096)
    if kind not in (list, tuple, dict) or not depth:
        return _HEADER_BYTES
    some = list(itertools.islice(value.values() if kind is dict else value, _WEIGHED_ITEMS))
    inside = sum(_weigh(each, depth - 1) for each in some)
    return sys.getsizeof(value) + inside * len(value) // max(1, len(some))
