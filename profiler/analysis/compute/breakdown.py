"""Compute by layer, by class of layer and by line of the user's. This is `Analysis.compute`.

    usage = analysis.compute.of_layers(["encoder.pool"])
    usage = analysis.compute.of_line((file, number, function))
    for frame, usage in analysis.compute.lines.items(): ...

Each gives a `Usage`: a share of compute, the main operators, and `is_healthy`. It covers the
forward pass and the backward pass that this gives rise to, and is None if it was not traced.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ...traces.intervals import Ints, pick
from ..measured import MeasuredProcess
from ..samples.lines import Frame
from ..schema import ModuleKind, ModuleTime
from .ledger import Ledger, Usage, build_ledger, known
from .lines import measure_lines
from .modules import TimedModules, time_modules


@dataclass(frozen=True)
class Breakdown:
    measured: MeasuredProcess

    @cached_property
    def ledger(self) -> Ledger | None:
        return build_ledger(self.measured)

    def of_layers(self, names: Iterable[str]) -> Usage | None:
        """Of these modules together, by `ModuleTime.name`, without the modules that they call."""
        wanted, timed = set(names), self._timed.rows if self._timed else {}
        return self._summarise([number for number, x in timed.items() if x.name in wanted])

    def of_line(self, frame: Frame) -> Usage | None:
        """Of a frame from a sample or a site. Only its file and its line number count."""
        return next((usage for at, usage in self.lines.items() if at[:2] == frame[:2]), None)

    @cached_property
    def lines(self) -> dict[Frame, Usage]:
        """The user's lines that ran in compute, by falling time.

        A line has the time of the libraries that it calls, and not that of the user's own
        functions. `loss.backward()` has only what no forward line accounts for. It is empty for a
        compiled model, under a debugger, and on Python 3.10.
        """
        return measure_lines(self.measured, self.ledger) if self.ledger else {}

    @cached_property
    def modules(self) -> list[ModuleTime] | None:
        if self._timed is None:
            return None
        rows, ledger = dict(self._timed.rows), self.ledger
        if ledger is not None:
            flops, seconds = (
                self._timed.sum_inclusive(
                    self._calls, ledger.rows[name].to_numpy() / len(ledger.iterations)
                )
                for name in ("flops", "seconds")
            )
            for number, row in rows.items():
                if usage := self._summarise([number]):
                    rows[number] = replace(
                        row,
                        device_seconds=usage.seconds if ledger.is_on_device else None,
                        total_device_seconds=seconds[number] if ledger.is_on_device else None,
                        flops=usage.flops,
                        total_flops=known(np.round(flops[number])),
                        share_of_peak=usage.share_of_peak,
                        main_operators=usage.operators,
                    )
        return sorted(rows.values(), key=lambda row: -row.share)

    @cached_property
    def module_kinds(self) -> list[ModuleKind] | None:
        groups: dict[str, list[ModuleTime]] = defaultdict(list)
        for module in self.modules or []:
            groups[module.kind].append(module)
        kinds = [
            ModuleKind(
                kind=kind,
                modules=len(group),
                line=group[0].line,
                seconds=usage.seconds,
                share=usage.share,
                flops=usage.flops,
                share_of_peak=usage.share_of_peak,
                main_operators=usage.operators,
            )
            for kind, group in groups.items()
            if (usage := self.of_layers(module.name for module in group))
        ]
        return sorted(kinds, key=lambda kind: -kind.seconds) or None

    @cached_property
    def owners(self) -> list[ModuleTime | None]:
        """For each row of the ledger, the innermost module that it is owed to."""
        timed = self._timed.rows if self._timed else {}
        return [timed.get(number) for number in self._numbers.tolist()]

    def name_layers(self, times_ns: Ints, sequences: Ints) -> list[str | None]:
        """The innermost module at each instant, or that which made each backward node."""
        if self._timed is None:
            return [None] * len(times_ns)
        numbers = pick(self._timed.module, self._timed.find_calls(times_ns, sequences))
        names = {number: row.name for number, row in self._timed.rows.items()}
        return [names.get(each) for each in numbers.tolist()]

    @cached_property
    def _timed(self) -> TimedModules | None:
        return time_modules(self.measured)

    @cached_property
    def _calls(self) -> Ints:
        if self._timed is None or self.ledger is None:
            return np.full(len(self.ledger.rows) if self.ledger else 0, -1)
        rows = self.ledger.rows
        return self._timed.find_calls(rows["start_ns"].to_numpy(), rows["sequence"].to_numpy())

    @cached_property
    def _numbers(self) -> Ints:
        return pick(self._timed.module, self._calls) if self._timed else self._calls

    def _summarise(self, numbers: list[int]) -> Usage | None:
        if self._timed is None or self.ledger is None or not numbers:
            return None
        modules = [self._timed.rows[number] for number in numbers]
        return self.ledger.summarise(
            self.ledger.rows[np.isin(self._numbers, numbers)],
            sum(each.forward_seconds + (each.backward_seconds or 0) for each in modules),
            sum(each.calls for each in modules),
        )
