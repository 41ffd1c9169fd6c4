"""Notes clues to slow lines: where the loop is now and then, hooks, and torch's warnings."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import frames
from ..marks.loop import Loop
from ..protocol import WHOLE_RUN_STACK
from .calls import describe_frame, find_user_frame

# Each time that this many stacks are taken, they come half as often. A week's run has under 2,500.
_STACKS_AT_ONE_PACE = 200
_MOST_FRAMES = 12
_LEAST_HOOKS = 8
_HOOKS_GROWTH = 1.25  # from one note to the next
_MOST_WARNINGS = 16
_MOST_CHARACTERS = 240


class ClueProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._ticks = self._stacks_taken = 0
        self._due_hooks = _LEAST_HOOKS
        self._warned: set[object] = set()

    def install(self) -> None:
        patches, is_off = self._loop.patches, self._loop.is_off
        patches.wrap(
            "torch.utils.hooks:RemovableHandle.__init__", patches.after(self._see_hook, is_off)
        )
        patches.wrap("warnings:_showwarnmsg", patches.after(self._see_warning, is_off))

    def take_stack(self) -> None:
        """From the background, note the user's lines that are running."""
        clock = self._loop.clock
        self._ticks += 1
        if self._ticks % 2 ** (self._stacks_taken // _STACKS_AT_ONE_PACE):
            return
        time_ns, frame = clock.now(), sys._current_frames().get(clock.thread or 0)
        stack = frames.stack_of(frame) if frame else ()
        del frame
        if own := [each for each in stack if frames.is_user_file(each[0])]:
            self._stacks_taken += 1
            clock.journal.note("fact", name=WHOLE_RUN_STACK, value=[time_ns, own[-_MOST_FRAMES:]])

    def _see_hook(self, _result: None, _handle: object, hooks: Any, *_: object) -> None:
        """`hooks` are those that one module or tensor has already."""
        if (count := len(hooks)) >= self._due_hooks and (caller := find_user_frame()):
            self._due_hooks = int(count * _HOOKS_GROWTH)
            value = [self._loop.counter.count, count, describe_frame(caller)]
            self._loop.clock.journal.note("fact", name="hooks", value=value)

    def _see_warning(self, _result: None, warning: Any) -> None:
        """Only torch's own: the text of others could hold a secret."""
        message, caller = warning.message, find_user_frame()
        text = next(iter(getattr(message, "args", ())), None)
        if type(text) is not str or caller is None or len(self._warned) >= _MOST_WARNINGS:
            return
        raiser = next(x for x in frames.walk(frames.outside_caller()) if not _is_warnings(x))
        folder = os.path.dirname(self._loop.torch.__file__) + os.sep
        text, from_c, _ = text.partition("(Triggered internally")
        key = describe_frame(caller)
        if (from_c or raiser.f_code.co_filename.startswith(folder)) and key not in self._warned:
            self._warned.add(key)
            # The words of torch's template are harmless, unlike the values put into it.
            constants = () if from_c else raiser.f_code.co_consts
            template = " ".join(each for each in constants if type(each) is str)
            text = self._loop.clock.journal.hide(" ".join(text.split()), template)
            value = [key, text[:_MOST_CHARACTERS]]
            self._loop.clock.journal.note("fact", name="torch_warning", value=value)


def _is_warnings(frame: Any) -> bool:
    return bool(frame.f_code.co_filename.endswith("warnings.py"))
