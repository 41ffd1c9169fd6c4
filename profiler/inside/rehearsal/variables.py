"""The script's own counts and lists, in its variables and in the objects that they hold."""

from __future__ import annotations

import collections
import contextlib
import itertools
import sys
from collections import deque
from types import CodeType, ModuleType
from typing import Any

from .. import frames
from ..compiler import count_graphs
from . import frame_slots
from .counters import Counter, Frames, Terms, Values
from .frame_slots import MISSING
from .watched import Remainder, WatchedInt, table_keys, terms_of, watch

_GLOBALS = "<globals>"
# These bound a scan's time. A holder is a function's variables, an object or a dictionary.
_MOST_DEPTH, _MOST_HOLDERS, _MOST_NAMES_A_HOLDER = 6, 3000, 2000
_MOST_TABLE_KEYS = 32  # A dictionary or a set this small may be a schedule, such as of milestones.
_INTEGERS = (int, WatchedInt, Remainder)
_TABLES = (dict, set, frozenset, collections.OrderedDict, collections.Counter)
_PLAIN_HOLDERS = ("argparse", "types", "collections", "torch.optim.lr_scheduler")

_lists: dict[int, tuple[Variable, list[Any]]] = {}  # whose lengths are watched, by their ids


class Variable(Counter):
    """A whole number or a list, at a path of names from a running function."""

    def __init__(self, code: CodeType, names: tuple[Any, ...]) -> None:
        self._code, self._names = code, names
        self.list_id = 0

    def read(self, running: Frames) -> float | None:
        return _measure(self._find_holder(running).get(self._names[-1]))

    def find_terms(self, running: Frames) -> Terms:
        terms = terms_of(self._find_holder(running).get(self._names[-1]))
        return () if self in dict(terms) else terms

    def move(self, running: Frames, start: float, amount: float, deadline: float) -> float:
        holder, name, goal = self._find_holder(running), self._names[-1], round(start + amount)
        old = holder.get(name)
        if _measure(old) is None:
            return 0
        if type(old) is list:
            # The last items are repeated, so that the code which reads the list finds it full.
            if old and (missing := goal - len(old)) > 0:
                old += itertools.islice(itertools.cycle(old[-min(missing, len(old)) :]), missing)
        elif type(old) is Remainder:
            holder[name] = goal % int(old.period.every)
        elif type(old) in _INTEGERS:
            holder[name] = goal
        elif type(old).__name__ == "Tensor":
            old.data.fill_(goal)
        else:
            holder[name] = type(old)(goal)
        return amount

    def watch(self, running: Frames, value: float) -> None:
        self.value = value
        holder, name = self._find_holder(running), self._names[-1]
        old = holder.get(name)
        if type(old) is list:
            _watch_length(self, old, running)
        # Compiled code would trace into a watched attribute of its module.
        may_be_compiled = "_forward_hooks" in _names_in(holder) and count_graphs()
        if type(old) in _INTEGERS and not may_be_compiled:
            holder[name] = watch(old.real, ((self, 1),))

    def _find_holder(self, running: Frames) -> Any:
        if (frame := running.get(self._code)) is None:
            return {}
        first, *rest = self._names
        holder = frame.f_globals if first == _GLOBALS else frame_slots.open_variables(frame)
        for name in (rest if first == _GLOBALS else self._names)[:-1]:
            holder = _read_members(holder.get(name))
        return holder


def _watch_length(variable: Variable, items: list[Any], running: Frames) -> None:
    """For `len(losses) % 10`. Compiled code would have to trace into our `len`."""
    _lists.pop(variable.list_id, None)
    _lists[id(items)], variable.list_id = (variable, items), id(items)
    if count_graphs():
        return
    for code, frame in running.items():
        if "len" in code.co_names and frames.is_user_file(code.co_filename):
            frame.f_globals.setdefault("len", _len_wrapper)


def _len_wrapper(sized: Any, /) -> Any:
    if type(sized) is not list or id(sized) not in _lists:
        return len(sized)
    return watch(len(sized), ((_lists[id(sized)][0], 1),))


def _names_in(holder: Any) -> Any:
    return holder if isinstance(holder, dict) else ()


def _measure(value: Any) -> int | None:
    kind = type(value)
    if kind is list:
        return len(value)
    if kind in _INTEGERS:
        return int(value.real)
    if kind.__module__ == "numpy" and kind.__name__.startswith("int"):
        return int(value)
    if kind.__name__ == "Tensor" and not value.is_floating_point() and value.numel() == 1:
        with contextlib.suppress(Exception):
            return int(value.item())
    return None


def _read_members(value: Any) -> Any:
    """Its entries or attributes, without running any code of its own."""
    kind = type(value)
    if issubclass(kind, dict) and kind.items in (dict.items, collections.OrderedDict.items):
        return value
    try:
        entries = object.__getattribute__(value, "__dict__")
        return entries if issubclass(type(entries), dict) else {}
    except (AttributeError, TypeError):
        return {}


class Variables:
    """Finds every variable within reach of the running functions."""

    def __init__(self) -> None:
        self._known: dict[tuple[CodeType, tuple[Any, ...]], Variable] = {}

    def scan(self, running: Frames) -> Values:
        packages = {str(x.f_globals.get("__name__")).partition(".")[0] for x in running.values()}
        waiting: deque[tuple[CodeType, tuple[Any, ...], Any]] = deque()
        for code, frame in running.items():
            if frames.is_user_file(code.co_filename):
                waiting.append((code, (_GLOBALS,), frame.f_globals))
            waiting.append((code, (), frame_slots.open_variables(frame)))
        values: Values = {}
        seen: dict[int, object] = {}  # It holds each, so that no id is used again.
        while waiting and len(seen) < _MOST_HOLDERS:
            code, path, holder = waiting.popleft()
            if id(holder) in seen or len(_names_in(holder)) > _MOST_NAMES_A_HOLDER:
                continue
            seen[id(holder)] = holder
            for name, value in list(holder.items()):
                if type(name) is not str or name.startswith("__") or value is MISSING:
                    continue
                if type(value) in _TABLES and len(value) <= _MOST_TABLE_KEYS:
                    table_keys.update(key for key in list(value) if type(key) is int)
                if (number := _measure(value)) is not None:
                    key = code, (*path, name)
                    if key not in self._known:
                        self._known[key] = Variable(*key)
                    values[self._known[key]] = number
                elif len(path) < _MOST_DEPTH and _may_hold_counters(type(value), packages):
                    waiting.append((code, (*path, name), _read_members(value)))
        return values


def _may_hold_counters(kind: type, running_packages: set[str]) -> bool:
    """Only the script's objects and its framework's do. A queue's count must never be moved."""
    module = str(kind.__module__)
    if kind is dict or module in _PLAIN_HOLDERS or module.partition(".")[0] in running_packages:
        return not issubclass(kind, (type, ModuleType))
    return frames.is_user_file(getattr(sys.modules.get(module), "__file__", None) or "<built-in>")
