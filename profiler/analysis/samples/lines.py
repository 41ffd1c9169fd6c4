"""The user's own lines and functions behind the sampled time."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ...inside.phases import NAMES_OF_LOADING
from ...inside.protocol import Stack
from ...store.facts import convert_fact
from ...store.run import Process
from ..schema import Callee, Line
from ..timeline.labels import LOSS_AND_REST
from .placement import Sample, has_enough_stacks

_MOST_LINES = 10
_MOST_CALLEES = 5
_LEAST_CALLEE_SHARE = 0.03  # of the line
# Names of wrappers, which say nothing of what a framework is doing.
_WRAPPER_NAME = re.compile(r"(^|\.)(<\w+>|_*(wrap|inner|decorat|new_forward)\w*|__call__)$")
_IPYTHON_CELL = re.compile(r"<ipython-input-(\d+)")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")

Frame = tuple[str, int, str]


@dataclass(frozen=True)
class Code:
    """Which files are the user's, what they held, and how to name them."""

    process: Process
    sources: dict[str, list[str]]

    def is_users(self, file: str) -> bool:
        return self.process.about.is_user_file(file)

    def user_frame(self, stack: Stack) -> Frame | None:
        """The innermost of the user's frames."""
        return next((frame for frame in reversed(stack) if self.is_users(frame[0])), None)

    @cached_property
    def _cells(self) -> dict[str, int]:
        return convert_fact(self.process.facts.get("cells"), dict[str, int]) or {}

    def shorten(self, file: str) -> str:
        """A path from the command's directory, the script's, or the library's package.

        A notebook's cell is named as in IPython's tracebacks.
        """
        named = _IPYTHON_CELL.match(file)
        if cell := self._cells.get(file) or (named and named[1]):
            return f"Cell In[{cell}]"
        for marker in _PACKAGE_FOLDERS:
            if marker in file:
                return file.rpartition(marker)[2][1:]
        about = self.process.about
        roots = (self.process.launch.directory, os.path.dirname(about.main_file or ""))
        for root in (*about.library_folders[:1], *roots):
            if len(root) > 1 and file.startswith((root + "/", root + "\\")):
                return file[len(root) + 1 :]
        return file

    def where(self, frame: Frame) -> str:
        return f"{self.shorten(frame[0])}:{frame[1]}"

    def source(self, frame: Frame) -> str | None:
        lines = self.sources.get(frame[0], [])
        return lines[frame[1] - 1].strip() if 0 < frame[1] <= len(lines) else None


def hottest_lines(samples: Iterable[Sample], code: Code) -> dict[str, list[Line]]:
    phases: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        phases[sample.phase].append(sample)
    found = {phase: _list_lines(each, code) for phase, each in phases.items()}
    return {phase: lines for phase, lines in found.items() if lines}


def _list_lines(samples: list[Sample], code: Code) -> list[Line]:
    """A line that was seen too seldom leaves its time to the marked call that it is in, if any."""
    shown = [each for each in samples if not code.user_frame(each.stack)]
    for group in _group_by_line(samples, code):
        shown += group if has_enough_stacks(group) else [x._replace(stack=x.call) for x in group]
    calls: dict[Frame | None, float] = defaultdict(float)
    for sample in samples:
        calls[code.user_frame(sample.call)] += sample.seconds
    lines = []
    for group in _group_by_line(shown, code):
        frame, seconds = code.user_frame(group[0].stack), sum(x.seconds for x in group)
        assert frame is not None
        # The clock timed the whole call. If lines inside it took most, the rest is only sampled.
        if has_enough_stacks(group) or seconds >= calls[frame] / 2:
            callees = _list_callees(group, code)
            lines.append(Line(code.where(frame), frame[2], code.source(frame), seconds, callees))
    return sorted(lines, key=lambda line: -line.seconds)[:_MOST_LINES]


def _group_by_line(samples: list[Sample], code: Code) -> Iterable[list[Sample]]:
    groups: dict[tuple[str, int], list[Sample]] = defaultdict(list)
    for sample in samples:
        if (frame := code.user_frame(sample.stack)) is not None:
            groups[frame[:2]].append(sample)
    return groups.values()


def _list_callees(samples: list[Sample], code: Code) -> list[Callee]:
    """For each sample of a line, the innermost function beneath it that is not torch's."""
    groups: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        for file, _, function in reversed(sample.stack):
            if code.is_users(file):
                break
            is_package = any(marker in file for marker in _PACKAGE_FOLDERS)
            short = code.shorten(file)
            is_framework = is_package and not re.match(r"torch\b", short)
            if is_framework and not _WRAPPER_NAME.search(function):
                groups[function, short].append(sample)
                break
    seconds = {key: sum(x.seconds for x in group) for key, group in groups.items()}
    whole = sum(sample.seconds for sample in samples)
    if sum(seconds.values()) < whole / 2:
        return []
    ranked = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_CALLEES]
    ranked = [x for x in ranked if has_enough_stacks(groups[x])]
    return [Callee(*x, seconds[x]) for x in ranked if seconds[x] >= _LEAST_CALLEE_SHARE * whole]


def guess_loading_function(samples: list[Sample], code: Code) -> Frame | None:
    """Of the user's functions whose names suggest loading, the one with most unexplained time."""
    # A function that runs a model is not a loader, whatever else it does.
    training = (each for each in samples if each.part in ("forward", "backward", "optimizer"))
    in_training = {frame[::2] for sample in training for frame in sample.stack}
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    frames: dict[tuple[str, str], Frame] = {}
    for sample in samples:
        if sample.phase != "other" and sample.part != LOSS_AND_REST.part:
            continue
        for frame in sample.stack:
            file, name = key = frame[::2]
            is_candidate = code.is_users(file) and key not in in_training
            if is_candidate and NAMES_OF_LOADING.search(name.rpartition(".")[2]):
                frames.setdefault(key, frame)
                seconds[key] += sample.seconds
                break
    return frames[max(seconds, key=seconds.__getitem__)] if seconds else None
