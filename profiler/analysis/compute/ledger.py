"""One row for each operator that ran in compute: its time, its work, and what called it.

A backward node carries the sequence number that it was given in the forward pass. So its operators
are attributed to the moment at which it was made, and thus to that moment's layer and line.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...store.rates import read_rates
from ...store.records import TraceEnd
from ...traces import Trace, Work, count_work
from ...traces.events import ATEN, BACKWARD_NODE
from ...traces.gpu_rates import find_peaks
from ...traces.intervals import Ints, Mask, find_latest, find_outermost, pick, sum_by
from ..measured import MeasuredProcess
from ..schema import OperatorWork

_MOST_MAIN_OPERATORS = 3
_LEAST_OPERATOR_SHARE = 0.05  # of a layer's or a line's time


@dataclass(frozen=True)
class Roofline:
    """The most that the machine can do: its rates of arithmetic and of memory traffic."""

    flops_per_second: dict[str, float]  # by precision
    bytes_per_second: float
    threads: int | None  # None for a device


def _find_roofline(measured: MeasuredProcess) -> Roofline | None:
    process, traced = measured.process, measured.traced
    if traced and len(traced.trace.device):
        card = find_peaks(process.facts.get("device_name") or traced.trace.device_name)
        if card:
            return Roofline(card.flops_per_second, card.bytes_per_second, None)
    if (rates := read_rates(process.stem.parent)) is None:
        return None
    threads = rates.peak.threads if process.facts.get("devices", ["cpu"]) == ["cpu"] else None
    return Roofline(rates.peak.flops_per_second, rates.peak.bytes_per_second, threads)


@dataclass(frozen=True)
class ComputeCost:
    """What some code costs in one traced iteration, forward and backward.

    On a GPU the seconds are the device's. Otherwise they are the host's, with the Python between
    the operators.
    """

    seconds: float
    share: float  # of the compute phase
    calls: float  # how often the layer is called, or the line is run
    operator_calls: float  # those that its Python makes
    operator_seconds: float  # The rest is Python, or native code that is not torch's.
    operators: list[OperatorWork]  # the main ones, by falling time
    flops: float | None
    moved_bytes: float | None
    share_of_peak: float | None  # its FLOPs a second against the peak for their precision
    share_of_roofline: float | None  # likewise, but an operator may be bound by bytes instead


@dataclass(frozen=True)
class Ledger:
    """`rows` has these columns. Times are on the phase clock.

    name, shapes, precision, flops, moved_bytes: as in `traces.Work`; NaN cannot be counted
    seconds: with the operators that it covers; on a GPU, of the kernels that they launched
    peak_seconds, roofline_seconds: the least that its FLOPs, or its FLOPs and bytes, could take
    call: the operator that Python called, in the forward pass if this is in the backward pass
    is_call: whether Python called this very one
    part, iteration, start_ns: when it ran
    sequence: that of the backward node that ran it, or -1
    """

    rows: pd.DataFrame
    iterations: list[int]  # those whose forward and backward passes lie whole in the trace
    seconds: float  # of compute in those iterations, at their median; on a GPU, of its kernels
    is_on_device: bool
    has_hidden_work: bool
    roofline: Roofline | None

    def summarise(self, rows: pd.DataFrame, host_seconds: float, calls: float) -> ComputeCost:
        """`host_seconds` and `calls` are for one iteration. `rows` are from all iterations."""
        iteration_count = len(self.iterations)
        names = ("seconds", "moved_bytes", "peak_seconds", "roofline_seconds")
        spent, moved, at_peak, at_roofline = (
            rows[name].to_numpy() / iteration_count for name in names
        )
        seconds = float(spent.sum()) if self.is_on_device else host_seconds
        # A layer's time is a median, which leaves out a stall that its operators' mean holds.
        scale = min(1.0, seconds / (spent.sum() or np.inf))
        share_of_roofline = None
        if self.roofline and scale * spent[np.isnan(at_roofline)].sum() < seconds / 2:
            share_of_roofline = min(1.0, float(np.nansum(at_roofline)) / seconds)
        return ComputeCost(
            seconds=seconds,
            share=min(1.0, seconds * iteration_count / (self.seconds or np.inf)),
            calls=calls,
            operator_calls=float(rows["is_call"].to_numpy().sum()) / iteration_count,
            operator_seconds=float(scale * spent.sum()),
            operators=_list_main_operators(rows, iteration_count, float(scale)),
            flops=none_if_nan(rows["flops"].to_numpy().sum() / iteration_count),
            moved_bytes=float(np.nansum(moved)) or None,
            share_of_peak=(none_if_nan(at_peak.sum() / seconds) or None) if seconds else None,
            share_of_roofline=share_of_roofline,
        )


def none_if_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _list_main_operators(
    rows: pd.DataFrame, iteration_count: int, scale: float
) -> list[OperatorWork]:
    """The costliest operators by name, each with the shapes on which it spent longest."""
    sums: dict[str, dict[str | None, float]] = {}
    counts: dict[str, int] = {}
    columns = (rows[name].tolist() for name in ("name", "shapes", "seconds"))
    for name, shapes, seconds in zip(*columns, strict=True):
        by_shapes = sums.setdefault(name, {})
        by_shapes[shapes] = by_shapes.get(shapes, 0.0) + seconds
        counts[name] = counts.get(name, 0) + 1
    totals = {name: sum(each.values()) for name, each in sums.items()}
    least = _LEAST_OPERATOR_SHARE * sum(totals.values())
    return [
        OperatorWork(
            name,
            max(sums[name], key=sums[name].__getitem__) or None,
            counts[name] / iteration_count,
            scale * totals[name] / iteration_count,
        )
        for name in sorted(totals, key=totals.__getitem__, reverse=True)[:_MOST_MAIN_OPERATORS]
        if totals[name] > least
    ]


def build_ledger(measured: MeasuredProcess) -> Ledger | None:
    """None unless the trace holds the forward and backward passes of a whole iteration."""
    traced, timeline = measured.traced, measured.timeline
    iterations = _list_iterations(measured) if traced else []
    if traced is None or not iterations or not len(traced.trace.operators):
        return None
    is_on_device = bool(len(traced.trace.device))
    trace, roofline = traced.trace, _find_roofline(measured)
    work = count_work(trace)
    rows = _tabulate(trace, work, traced.offset_ns)
    stretch = timeline.stretches_at(rows["start_ns"])
    parts = np.array([label.part for label in timeline.labels], object)
    rows["part"] = parts[timeline.label_of[stretch]]
    rows["iteration"] = timeline.iterations_of(timeline.marks_before(rows["start_ns"]))
    is_kept = timeline.in_phase("compute")[stretch]
    # A trace runs from one update to another, so its first update stands in for its last.
    first = iterations[0] if iterations[-1] in traced.iterations else iterations[0] - 1
    is_kept &= rows["iteration"].isin([first, *iterations]).to_numpy()
    rows = rows[is_kept].reset_index(drop=True)
    _add_limits(rows, roofline)
    host_seconds = timeline.phase_seconds()["compute"].loc[iterations].median() * len(iterations)
    seconds = float(rows["seconds"].sum() if is_on_device else host_seconds)
    return Ledger(rows, iterations, seconds, is_on_device, work.has_hidden_work, roofline)


def _list_iterations(measured: MeasuredProcess) -> list[int]:
    """The iterations whose forward and backward passes lie whole in the trace."""
    timeline, end = measured.timeline, measured.process.notes_of(TraceEnd)[0]
    times_ns = timeline.marks.times_ns
    in_compute, in_backward = timeline.in_phase("compute"), timeline.in_part("backward")
    first, last = np.searchsorted(timeline.edges_ns, [end.anchor_ns, end.end_ns]).tolist()
    found = []
    for number in range(max(1, first), min(last, timeline.iterations) + 1):
        span = timeline.stretches(number - 1, number)
        compute = span.start + np.flatnonzero(in_compute[span])
        backward = span.start + np.flatnonzero(in_backward[span])
        if not len(compute) or times_ns[compute[0]] < end.anchor_ns:
            continue
        if times_ns[max(backward, default=compute[-1]) + 1] <= end.end_ns:
            found.append(number)
    return found


def _tabulate(trace: Trace, work: Work, offset_ns: int) -> pd.DataFrame:
    operators, parents = trace.operators, trace.operator_parents
    count, names = len(operators), np.array(trace.names, object)[operators.name]
    own = np.arange(count)
    call = find_outermost(parents, trace.match(operators, ATEN))
    # A view, or an operator that only calls others, is entered under the one that Python called.
    holder = np.where(work.owner >= 0, work.owner, np.where(call >= 0, call, own))
    if len(trace.device):
        own_ns = sum_by(trace.launchers, trace.device.duration_ns, count)
    else:
        own_ns = operators.duration_ns - sum_by(parents, operators.duration_ns, count)

    node = find_outermost(parents, trace.match(operators, BACKWARD_NODE))
    sequence = pick(operators.sequence, node)
    maker = _find_makers(operators.sequence, node < 0, sequence)
    origin = np.where(node < 0, own, maker)
    origin_call = np.where(pick(call, origin) >= 0, pick(call, origin), origin)
    named = np.where(origin_call >= 0, origin_call, node)
    rows = pd.DataFrame(
        {
            "name": pd.Series(names, dtype=object),
            "shapes": pd.Series(work.shapes, dtype=object),
            "precision": pd.Series(work.precision, dtype=object),
            "flops": work.flops,
            "moved_bytes": work.moved_bytes,
            "seconds": sum_by(holder, own_ns, count) / 1e9,
            "call": pd.Series(names[named], dtype=object),
            "is_call": (call == own) & (node < 0),
            "start_ns": operators.start_ns - offset_ns,
            "sequence": sequence,
        }
    )
    return rows.take(np.flatnonzero(holder == own))


def _find_makers(sequences: Ints, is_forward: Mask, wanted: Ints) -> Ints:
    """The forward operator that made each backward node: the last to start with its number."""
    rows = np.flatnonzero(is_forward & (sequences >= 0))
    rows = rows[np.argsort(sequences[rows], kind="stable")]
    found = pick(rows, find_latest(sequences[rows], wanted))
    return np.where(pick(sequences, found) == wanted, found, -1)


def _add_limits(rows: pd.DataFrame, roofline: Roofline | None) -> None:
    rates = roofline.flops_per_second if roofline else {}
    flops, moved = rows["flops"].to_numpy(), rows["moved_bytes"].to_numpy()
    peaks = np.array([rates.get(each, np.nan) for each in rows["precision"].tolist()], float)
    rows["peak_seconds"] = at_peak = np.where(flops == 0, 0.0, flops / peaks)
    streaming = moved / (roofline.bytes_per_second if roofline else np.nan)
    least = np.maximum(at_peak, np.where(flops > 0, np.nan_to_num(streaming), streaming))
    # What fits in a cache moves faster than memory does.
    rows["roofline_seconds"] = np.minimum(least, rows["seconds"].to_numpy())
