"""The functions, layers and operators whose time changed most."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

from ...analysis.assemble import Analysis
from ...analysis.samples.flames import Flame, build_differential
from ...analysis.samples.functions import tabulate_functions
from ...analysis.samples.placement import Sample, scale_samples
from ...inside.phases import OCCASIONAL
from .alignment import AlignedRun, AlignedRuns
from .comparison_result import Comparison, TimeChange
from .runs import RunFigures

_MOST_CHANGES = 10
_LEAST_CHANGE = 0.01  # of an iteration before

_Key = tuple[str, str | None]  # name, and file or class
_Row = tuple[_Key, str | None, float]  # with its phase and seconds


def compare_stacks(comparison: Comparison, before: Analysis, after: Analysis) -> Flame | None:
    """Both runs in one flame graph, if both were sampled."""
    if not all(any(x.stack for x in each.sampled.loop) for each in (before, after)):
        return None
    return build_differential(
        _fit_samples(before, comparison, "before"),
        before.measured.code,
        _fit_samples(after, comparison, "after"),
        after.measured.code,
    )


def _fit_samples(
    analysis: Analysis, comparison: Comparison, side: Literal["before", "after"]
) -> list[Sample]:
    """The loop's samples, with each phase's adding up to its figure in the comparison."""
    seconds = {
        name: ((phase.before_ms if side == "before" else phase.after_scaled_ms) or 0) / 1e3
        for name, phase in comparison.phases.items()
        if phase.counted
    }
    return scale_samples(analysis.sampled.loop, seconds)


def compare_functions(aligned: AlignedRuns) -> list[TimeChange] | None:
    if not (sides := _select_runs(aligned, lambda run: run.analysis.measured.sampled.count)):
        return None
    # A phase that ran outside a window has no samples there, which is not the same as no time.
    unsampled = {
        phase
        for side in sides
        for run in side
        for phase in OCCASIONAL
        if run.seconds[phase]
        and not any(x.phase == phase and x.stack for x in run.figures.analysis.sampled.loop)
    }
    return _rank(aligned, *([_list_functions(run, unsampled) for run in side] for side in sides))


def _list_functions(run: AlignedRun, unsampled: set[str]) -> Iterator[_Row]:
    measured = run.figures.analysis.measured
    samples = scale_samples(run.figures.analysis.sampled.loop, run.seconds)
    for phase in run.seconds.keys() - unsampled:
        leaves = (each._replace(stack=each.stack[-1:]) for each in samples if each.phase == phase)
        for function in tabulate_functions(leaves, measured.code):
            yield (function.name, function.file), phase, function.self_seconds


def choose_operator_clock(aligned: AlignedRuns) -> Literal["host", "device"]:
    """With a device, an operator's time on the host is mostly that of queueing or waiting."""
    tables = [run.figures.analysis.report.operators for run in (*aligned.before, *aligned.after)]
    on_device = [table[0].device_seconds is not None for table in tables if table]
    return "device" if on_device and all(on_device) else "host"


def compare_operators(aligned: AlignedRuns) -> list[TimeChange] | None:
    sides = _select_runs(aligned, lambda x: x.analysis.report.operators and x.traced_iterations)
    if not sides:
        return None
    on_device = choose_operator_clock(aligned) == "device"
    return _rank(aligned, *([_list_operators(run, on_device) for run in side] for side in sides))


def _list_operators(run: AlignedRun, on_device: bool) -> Iterator[_Row]:
    """Tracing slows the host, so its time is taken as a share of the phase's by the clock."""
    analysis = run.figures.analysis
    traced: dict[str, float] = defaultdict(float)
    for span in analysis.measured.traced.phases if analysis.measured.traced else ():
        traced[span.phase] += span.end - span.start
    for operator in analysis.report.operators or []:
        # Whether a few traced iterations hold a validation is chance.
        if (phase := operator.phase) in OCCASIONAL:
            continue
        if on_device:
            seconds = (operator.device_seconds or 0) * run.scale / run.figures.traced_iterations
            yield (operator.name, None), phase, seconds
        elif phase is not None and traced[phase]:
            share = operator.self_seconds / traced[phase]
            yield (operator.name, None), phase, share * run.seconds.get(phase, 0)


def compare_layers(aligned: AlignedRuns) -> list[TimeChange] | None:
    sides = _select_runs(aligned, lambda run: run.analysis.report.modules)
    # With a device, a layer's time on the host is that of queueing.
    if not sides or any(run.figures.device_seconds for side in sides for run in side):
        return None
    before, after = ({key[0] for key, _, _ in _list_layers(side[0])} for side in sides)
    if 2 * len(before & after) < max(len(before), len(after)):
        return None  # It is another model, or one side hides its layers by compiling them.
    return _rank(aligned, *([_list_layers(run) for run in side] for side in sides))


def _list_layers(run: AlignedRun) -> Iterator[_Row]:
    """Tracing slows the layers, so each takes its share of the passes' time by the clock."""
    layers = run.figures.analysis.report.modules or []
    for part, traced in (
        ("forward", [layer.forward_seconds for layer in layers]),
        ("backward", [layer.backward_seconds or 0 for layer in layers]),
    ):
        scale = run.figures.compute_parts.get(part, 0) * run.scale / (sum(traced) or 1)
        for layer, seconds in zip(layers, traced, strict=True):
            yield (layer.name, layer.kind), "compute", seconds * scale


def _select_runs(
    aligned: AlignedRuns, has_data: Callable[[RunFigures], object]
) -> list[list[AlignedRun]]:
    """Each side's runs that have the data. Empty if a side has none."""
    sides = [[x for x in side if has_data(x.figures)] for side in (aligned.before, aligned.after)]
    return sides if all(sides) else []


def _rank(
    aligned: AlignedRuns, before: list[Iterator[_Row]], after: list[Iterator[_Row]]
) -> list[TimeChange]:
    totals: dict[_Key, list[float]] = defaultdict(lambda: [0.0, 0.0])
    phases: dict[_Key, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for index, side in enumerate((before, after)):
        for rows in side:
            for key, phase, seconds in rows:
                totals[key][index] += seconds / len(side) * 1e3
                phases[key][phase] += (1 if index else -1) * seconds / len(side)
    # A model's layers serve training and validation alike, so name the phase of the change.
    changes = [
        TimeChange(*key, max(phases[key].items(), key=lambda x: abs(x[1]))[0], before_ms, after_ms)
        for key, (before_ms, after_ms) in totals.items()
    ]
    least_ms = _LEAST_CHANGE * aligned.before[0].total * 1e3
    moved = [each for each in changes if abs(each.after_ms - each.before_ms) >= least_ms]
    moved.sort(key=lambda each: (-abs(each.after_ms - each.before_ms), each.name))
    return moved[:_MOST_CHANGES]
