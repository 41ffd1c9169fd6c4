"""Finds the time on the clock that a sampled stack may have filled.

A sample inside a marked call belongs to that call's site. One between calls belongs to the gaps
whose two ends enclose its line.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...inside import protocol
from ...inside.protocol import Stack
from ...store.records import Site
from ...store.run import Process
from ..timeline.labels import OTHER, Label
from ..timeline.timeline import Timeline

# A stack as the clock and py-spy agree on it: they may name functions differently.
_Path = tuple[tuple[str, int], ...]

# A sample in these files of capture is the profiler's own work, which is in no phase.
_OVERHEAD_FILES = ("schedule.py", "tracing.py", os.path.join("rehearsal", "rehearsal.py"))
# Other frames in this folder of capture only pass a call on, and mark none.
_UNMARKED_FOLDER = "rehearsal"
# This file holds the wrappers that mark loading.
_LOADING_FILE = "loading.py"


class Slot(NamedTuple):
    """Time that the clock can tell apart: inside one call, or between the same two."""

    label: Label
    inside: Stack
    after: Stack = ()
    before: Stack = ()  # empty after the last call of all


def without_frames_in(folder: str, stack: Stack) -> Stack:
    return tuple(frame for frame in stack if not frame[0].startswith(folder))


def list_slots(
    timeline: Timeline, process: Process, span: slice
) -> tuple[list[Slot], NDArray[np.intp]]:
    """The slots, and the slot of each stretch of the span and of the one after it."""
    codes = timeline.marks.codes[span.start : span.stop + 1].tolist()
    labels = [*timeline.label_of[span].tolist(), timeline.labels.index(OTHER)]
    calls = {
        code: site.stack for code, site in process.sites.items() if site.kind != protocol.OVERHEAD
    }
    blocks = {code for code, site in process.sites.items() if _is_block(site, process)}
    upcoming, code = [], 0
    for each in reversed(codes):
        upcoming.append(code)
        code = each if each in calls else code

    keys: dict[tuple[int, int, int, int], int] = {}
    stack: list[int] = []
    previous, key_of = 0, []
    for code, following, label in zip(codes, reversed(upcoming), labels, strict=False):
        if code >= protocol.FIRST_SITE:
            stack.append(code)
        elif code == protocol.EXIT and stack:
            left = stack.pop()
            previous = left if left in calls and left not in blocks else previous
        # A block that the user marked has no frame of its own, so it is a gap between its ends.
        is_call = stack and stack[-1] not in blocks
        previous = code if code in blocks else previous
        key = (label, stack[-1], 0, 0) if is_call else (label, 0, previous, following)
        key_of.append(keys.setdefault(key, len(keys)))

    slots: dict[Slot, int] = {}
    found = (Slot(timeline.labels[x], *(calls.get(y, ()) for y in places)) for x, *places in keys)
    numbers = np.array([slots.setdefault(slot, len(slots)) for slot in found], np.intp)
    return list(slots), numbers[key_of]


def _is_block(site: Site, process: Process) -> bool:
    origin = process.sites.get(site.origin or site.code, site)
    return origin.kind == protocol.ASSIGNED and origin.block


class SlotFinder:
    def __init__(self, slots: Iterable[Slot], own_folder: str, has_ending: bool = False) -> None:
        self._own_folder = own_folder
        # By path, and whether the call loads: one line may both fetch a batch and call the model.
        self._calls: dict[tuple[_Path, bool], list[Slot]] = defaultdict(list)
        self._gaps: list[tuple[Slot, _Path, _Path]] = []
        for slot in slots:
            if slot.inside:
                self._calls[self._path_of(slot.inside), "data" in slot.label].append(slot)
            elif slot.after and (slot.before or has_ending):
                self._gaps.append((slot, self._path_of(slot.after), self._path_of(slot.before)))

    def find(self, stack: Stack) -> list[Slot]:
        """The slots that the stack may have been sampled in."""
        overhead_files = tuple(self._own_folder + name for name in _OVERHEAD_FILES)
        if any(file.startswith(overhead_files) for file, _, _ in stack):
            return []
        path, depth, entries = self._path_of(stack), 0, []
        for file, _, function in stack:
            is_own = file.startswith(self._own_folder)
            if not is_own:
                depth += 1
            if file.startswith(self._own_folder + _UNMARKED_FOLDER):
                continue
            if is_own or _is_optimizer_wrapper(file, function):
                entries.append((depth, file.endswith(_LOADING_FILE)))
        for depth, is_loading in reversed(entries):
            for key in ((path[:depth], is_loading), (path[:depth], True)):
                if key in self._calls:
                    return self._calls[key]
        depths = [
            (_enclosing_depth(after, before, path), slot) for slot, after, before in self._gaps
        ]
        deepest = max((depth for depth, _ in depths), default=-1)
        return [slot for depth, slot in depths if depth == deepest >= 0]

    def _path_of(self, stack: Stack) -> _Path:
        return tuple(
            (file, 0 if _is_optimizer_wrapper(file, function) else line)
            for file, line, function in without_frames_in(self._own_folder, stack)
        )


def _is_optimizer_wrapper(file: str, function: str) -> bool:
    """An optimizer's hooks leave no frame of ours, so torch's own wrapper stands in for one."""
    return function.endswith("wrapper") and file.endswith("optimizer.py")


def _enclosing_depth(after: _Path, before: _Path, path: _Path) -> int:
    """How many frames the path shares with the gap, or -1 if it does not lie in the gap.

    Within one function, paths sort in the order in which their lines run. A gap whose end comes
    before its start wraps around the end of a loop.
    """
    shared = _find_difference(path, after)
    is_in_same_file = shared >= 0 and path[shared][0] == after[shared][0]
    if not before:
        return shared if is_in_same_file and path > after else -1
    depth = _find_difference(after, before)
    if depth < 0:
        depth = min(len(after), len(before)) - 1
    if len(path) <= depth or path[:depth] != after[:depth]:
        # The loop may be in a caller of the function that holds both ends.
        wraps_around = depth >= 0 and before[depth] <= after[depth]
        return shared if wraps_around and is_in_same_file else -1
    if after[depth][0] != before[depth][0]:  # two calls made by one line
        return depth
    if path[depth][0] != after[depth][0]:
        return -1
    is_after = path[depth][1] >= after[depth][1]
    is_before = path[depth][1] <= before[depth][1]
    wraps_around = before[depth][1] <= after[depth][1]
    is_inside = (is_after or is_before) if wraps_around else (is_after and is_before)
    return depth if is_inside else -1


def _find_difference(one: _Path, other: _Path) -> int:
    """The first depth at which two paths differ, or -1 if one begins with the other."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), -1)
