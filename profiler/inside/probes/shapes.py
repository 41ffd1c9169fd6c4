"""Notes the shape of each captured iteration's input, and what torch.compile had made by then."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from types import FrameType
from typing import Any

from .. import frames
from ..compiler import count_graphs, read_dynamo
from ..hiding.known import MASK
from ..marks.loop import Loop
from .batches import find_shape
from .tokens import TokenProbe

_MOST_ITERATIONS = 1000
_MOST_BREAKS = 20
_GUARD = re.compile(r"(?:[\d/]+: )?(.{1,160}?)\s*(?:#|\n|$)")
_USER_LINE = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_VALUES = re.compile(
    r"""(?<===) *[^\d\s].*|(?<=[ ,(\[])(?<!tensor )['"].*|\d{6,}"""
)  # of the script's, in a guard

Shape = tuple[int, ...]


class ShapeProbe:
    def __init__(self, loop: Loop) -> None:
        self.is_watching = True
        self._loop = loop
        self._tokens = TokenProbe(loop)
        self._latest: Any = None
        self._is_fetched = False
        self._rows: list[tuple[int, Any, int]] = []  # iteration, shape, graphs compiled so far
        self._written = 0
        self._usual: Shape | None = None
        self._breaks = self._compiled = 0

    def see(self, batch: Any, batch_size: int | None = None) -> None:
        self._is_fetched = True
        try:
            self._latest = find_shape(self._loop.torch, batch)
            self._tokens.see_batch(batch, batch_size)
        except Exception:  # An odd batch costs these facts, and no more.
            self.is_watching = False
            self._tokens.stop_watching()

    def see_call(self, frame: FrameType) -> None:
        """With no loader, the first training call's arguments stand for the input."""
        if not self._loop.torch.is_grad_enabled():
            return
        for each in frames.walk(frame):
            if not each.f_code.co_filename.startswith(frames.OWN_FOLDER):
                return
            if each.f_code.co_name == "wrapper":
                inputs = each.f_locals.get("args") or each.f_locals.get("kwargs")
                with contextlib.suppress(Exception):
                    if not self._is_fetched and self._latest is None:
                        self._latest = find_shape(self._loop.torch, inputs)
                    self._tokens.see_model(each.f_locals["module"])
                    self._tokens.see_arguments(inputs)

    def end_iteration(self) -> None:
        counter, rows = self._loop.counter, self._rows
        iteration, graphs = counter.count + (not counter.by_hand), count_graphs()
        rows.append((iteration, self._latest, graphs))
        self.is_watching = len(rows) < _MOST_ITERATIONS
        try:
            self._tokens.end_iteration(iteration, self._latest, is_compiled=graphs > 0)
        except Exception:
            self._tokens.stop_watching()

    def finish(self) -> None:
        self._tokens.stop_watching()

    def write(self) -> None:
        self._tokens.write()
        journal, rows = self._loop.clock.journal, self._rows[:]
        if len(rows) > self._written:
            new, self._written = rows[self._written :], len(rows)
            value = [(at, [*map(int, shape)], graphs) for at, shape, graphs in new if shape]
            journal.note("fact", name="shapes", value=value)
            counts = Counter(tuple(shape) for _, shape, _ in rows if shape)
            usual = max(counts, key=counts.__getitem__, default=None)
            if usual != self._usual:
                self._usual = usual
                journal.note("fact", name="input_shape", value=usual)
        with contextlib.suppress(AttributeError, TypeError, RuntimeError):
            self._write_recompiles()
        reasons = read_dynamo("graph_break_reasons", [])[:_MOST_BREAKS]
        if len(reasons) != self._breaks:
            self._breaks = len(reasons)
            with contextlib.suppress(AttributeError, TypeError):  # These are dynamo's internals.
                stacks = [
                    [(each.filename, each.lineno or 0, each.name) for each in reason.user_stack]
                    for reason in reasons
                ]
                journal.note("fact", name="graph_breaks", value=stacks)

    def _write_recompiles(self) -> None:
        """From dynamo's own records. A reason is the guard, then the line that it came from."""
        journal, found = self._loop.clock.journal, []
        metrics = list(read_dynamo("get_compilation_metrics", list)())
        for each in (x for x in metrics if x.recompile_reason and len(metrics) != self._compiled):
            guard = _GUARD.match(each.recompile_reason)
            lines = _USER_LINE.findall(each.recompile_reason)
            file, line, name = lines[-1] if lines else (each.co_filename, each.co_firstlineno, "")
            text = guard[1] if guard else ""
            value = {
                "place": (file or "", int(line or 0), name or each.co_name or ""),
                "guard": text if journal.keep_text else _VALUES.sub(MASK, text),
                "seconds": sum(
                    x.duration_us or 0 for x in metrics if x.compile_id == each.compile_id
                )
                / 1e6,
                "is_refused": each.fail_type is not None,
            }
            found.append(value)
        self._compiled = len(metrics)
        if found:
            journal.note("fact", name="recompiles", value=found)
