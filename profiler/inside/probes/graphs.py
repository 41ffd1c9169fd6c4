"""Looks at the autograd graph of the first few backward passes."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

from .. import frames
from ..marks.loop import Loop
from .memory import MemoryProbe

_WATCHED_ITERATIONS = 8
_WEIGHED_ITERATIONS = 2
# The loss that is kept may be the one before scaling, so the watched node lies below that.
_WATCHED_DEPTH = 6


class _Marker:
    """Lives in a node's metadata, and so exactly as long as the node."""


class GraphProbe:
    def __init__(self, loop: Loop, memory: MemoryProbe) -> None:
        self._loop = loop
        self._memory = memory
        self._looks = 0
        self._looked_in = -1
        self._markers: list[weakref.ref[_Marker]] = []
        self._has_seen_anomaly_mode = False

    def install(self) -> None:
        self._loop.before_backward = self._loop.patches.guard(self._before_backward)

    def check_anomaly_mode(self) -> None:
        """The setting is the process's, so the background thread sees it too.

        torch.compile turns it on while it traces, but without the check for NaN.
        """
        torch = self._loop.torch
        if torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled():
            self._note_anomaly_mode()

    def _note_anomaly_mode(self) -> None:
        if not self._has_seen_anomaly_mode and self._loop.torch.is_anomaly_enabled():
            self._has_seen_anomaly_mode = True
            self._loop.clock.journal.note("fact", name="anomaly_mode", value=True)

    def _before_backward(self, outputs: Any) -> None:
        is_new = self._looked_in != self._loop.counter.count
        if not is_new and (
            self._has_seen_anomaly_mode or not self._loop.torch.is_anomaly_enabled()
        ):
            return
        # In torch 2.3, nothing else tells that a backward is the compiler's.
        if any("_aot_autograd" in each.f_code.co_filename for each in frames.walk(sys._getframe())):
            return
        self._note_anomaly_mode()
        if is_new:
            with contextlib.suppress(Exception):  # An odd tensor costs this fact, and no more.
                self._look(outputs)
        if self._looks >= _WATCHED_ITERATIONS:
            self._loop.before_backward = None

    def _look(self, outputs: Any) -> None:
        clock = self._loop.clock
        self._looks += 1
        self._looked_in = self._loop.counter.count
        tensors = outputs if isinstance(outputs, (list, tuple)) else (outputs,)
        roots = [node for each in tensors if (node := getattr(each, "grad_fn", None)) is not None]
        if self._looks <= _WEIGHED_ITERATIONS:
            with clock.overhead():
                clock.journal.note("fact", name="backward", value=frames.stack_of(sys._getframe()))
                self._memory.weigh_graph(roots)
        alive = sum(marker() is not None for marker in self._markers)
        if alive > 1 or self._looks == _WATCHED_ITERATIONS:
            value = {"watched": len(self._markers), "alive": alive}
            clock.journal.note("fact", name="graphs", value=value)
        if roots and self._looks < _WATCHED_ITERATIONS:
            marker = _descend(roots[0]).metadata["trainprof"] = _Marker()
            self._markers.append(weakref.ref(marker))


def _descend(node: Any) -> Any:
    for _ in range(_WATCHED_DEPTH):
        # Nodes with nothing below them accumulate a weight's gradient, and outlive any iteration.
        below = [each for each, _ in node.next_functions if each and each.next_functions]
        if not below:
            break
        node = below[-1] if type(node).__name__.startswith("AddBackward") else below[0]
    return node
