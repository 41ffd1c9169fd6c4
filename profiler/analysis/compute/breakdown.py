"""Compute as a whole, by layer, by class of layer and by line. This is `Analysis.compute`.

    usage = analysis.compute.of_layers(["encoder.pool"])
    usage = analysis.compute.of_line((file, number, function))
    for frame, usage in analysis.compute.lines.items(): ...

Each gives a `Usage`: a share of compute, the main operators, and their rates. It covers the
forward pass and its backward pass, and is None if the code was not traced.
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
from ..schema import Efficiency, ModuleKind, ModuleTime
from .ledger import ComputeCost, Ledger, build_ledger, none_if_nan
from .lines import measure_lines
from .modules import TimedModules, time_modules

_SAME_FLOPS_RATIO = 1.05  # Iterations whose FLOPs are within this ratio do the same work.


@dataclass(frozen=True)
class Breakdown:
    measured: MeasuredProcess

    @cached_property
    def ledger(self) -> Ledger | None:
        return build_ledger(self.measured)

    def of_layers(self, names: Iterable[str]) -> ComputeCost | None:
        """The usage of these modules together, by `ModuleTime.name`, without those they call."""
        wanted, timed = set(names), self._timed.rows if self._timed else {}
        return self._summarise([number for number, x in timed.items() if x.name in wanted])

    def of_line(self, frame: Frame) -> ComputeCost | None:
        """The usage of a line. Only the frame's file and line number count."""
        return next((usage for at, usage in self.lines.items() if at[:2] == frame[:2]), None)

    @cached_property
    def lines(self) -> dict[Frame, ComputeCost]:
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
            per_iteration = ledger.rows[["flops", "seconds"]] / len(ledger.iterations)
            flops = self._timed.sum_inclusive(self._calls, per_iteration["flops"].to_numpy())
            seconds = self._timed.sum_inclusive(self._calls, per_iteration["seconds"].to_numpy())
            for number, row in rows.items():
                if usage := self._summarise([number]):
                    rows[number] = replace(
                        row,
                        device_seconds=usage.seconds if ledger.is_on_device else None,
                        total_device_seconds=seconds[number] if ledger.is_on_device else None,
                        flops=usage.flops,
                        total_flops=none_if_nan(np.round(flops[number])),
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
        """For each row of the ledger, the innermost module that it belongs to."""
        timed = self._timed.rows if self._timed else {}
        return [timed.get(number) for number in self._module_numbers.tolist()]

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
    def _module_numbers(self) -> Ints:
        return pick(self._timed.module, self._calls) if self._timed else self._calls

    def _summarise(self, numbers: list[int]) -> ComputeCost | None:
        if self._timed is None or self.ledger is None or not numbers:
            return None
        modules = [self._timed.rows[number] for number in numbers]
        return self.ledger.summarise(
            self.ledger.rows[np.isin(self._module_numbers, numbers)],
            sum(each.forward_seconds + (each.backward_seconds or 0) for each in modules),
            sum(each.calls for each in modules),
        )


def measure_efficiency(measured: MeasuredProcess, ledger: Ledger | None) -> Efficiency | None:
    """The arithmetic of an iteration, and its rate against the machine's peak."""
    if ledger is None:
        return None
    rows, roofline, count = ledger.rows, ledger.roofline, len(ledger.iterations)
    flops = None if ledger.has_hidden_work else none_if_nan(rows["flops"].to_numpy().sum() / count)
    by_precision = rows[rows["flops"] > 0].groupby("precision")["flops"].sum()
    precision = str(by_precision.idxmax()) if len(by_precision) else None
    peak = roofline.flops_per_second.get(precision or "fp32") if roofline else None
    if flops and (at_peak := none_if_nan(rows["peak_seconds"].to_numpy().sum() / count)):
        peak = flops / at_peak
    seconds = _choose_compute_seconds(measured, ledger)
    rate = flops / seconds if flops is not None and seconds else None
    if flops is None and peak is None:
        return None
    return Efficiency(
        flops_per_iteration=flops,
        flops_per_second=rate,
        peak_flops_per_second=peak,
        share_of_peak=rate / peak if rate and peak else None,
        precision=precision,
        peak_threads=roofline.threads if roofline else None,
    )


def _choose_compute_seconds(measured: MeasuredProcess, ledger: Ledger) -> float | None:
    """One iteration's compute: the window's, which is not slowed by tracing.

    If the work varies between iterations, only the traced ones' own time matches their FLOPs.
    """
    rows, window = ledger.rows, measured.window
    each = rows[rows["part"] != "optimizer"].groupby("iteration")["flops"].sum()
    each = each[each.index.isin(ledger.iterations)]
    if each.max() > _SAME_FLOPS_RATIO * each.min() or not window.iterations:
        return float(measured.timeline.phase_seconds()["compute"].loc[ledger.iterations].mean())
    return (window.phases["compute"].seconds or 0) / window.iterations
