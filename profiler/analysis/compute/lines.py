"""Attributes the traced compute to the user's lines, by the times at which they ran."""

from dataclasses import replace

import numpy as np

from ...store.facts import LineEvents
from ...traces.intervals import Ints, find_latest, pick, sum_by
from ..measured import MeasuredProcess
from ..samples.lines import Frame
from .ledger import ComputeCost, Ledger


def measure_lines(measured: MeasuredProcess, ledger: Ledger) -> dict[Frame, ComputeCost]:
    noted = measured.fact("lines", LineEvents)
    if noted is None or not noted.events:
        return {}
    ledger = _keep_covered(ledger, noted.end_ns)
    if not ledger.iterations or ledger.rows.empty:
        return {}
    place, start_ns, _ = _read_events(noted)
    rows, timeline, count = ledger.rows, measured.timeline, len(ledger.iterations)
    ran_in, owner = find_lines(noted, rows["start_ns"].to_numpy(), rows["sequence"].to_numpy())

    # The compute that the clock had counted by each event, in the ledger's own iterations.
    times_ns, size = timeline.marks.times_ns, len(noted.places)
    first = int(timeline.stretches_at(min(rows["start_ns"].min(), start_ns[0])))
    span = np.arange(first, timeline.cuts[ledger.iterations[-1]])
    lengths = (times_ns[span + 1] - times_ns[span]) * timeline.in_phase("compute")[span]
    edges_ns = np.append(start_ns, noted.end_ns)
    counted = np.interp(edges_ns, times_ns[span[0] : span[-1] + 2], np.append(0, lengths.cumsum()))
    spent = np.diff(counted) / 1e9
    seconds = sum_by(place, spent, size)
    calls = sum_by(place, np.array(flag_new_runs(noted)) & (spent > 0), size)
    if not ledger.is_on_device:
        # Backward operators move from the line that ran them to the forward line behind them.
        moved = np.where(owner != ran_in, rows["seconds"].to_numpy(), 0.0)
        seconds += sum_by(owner, moved, size) - sum_by(ran_in, moved, size)
        ledger = replace(ledger, seconds=float(spent.sum()))
    found = {
        frame: ledger.summarise(
            rows[owner == number], float(seconds[number]) / count, float(calls[number]) / count
        )
        for number, frame in enumerate(noted.places)
        if seconds[number] > 0
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].seconds))


def find_lines(noted: LineEvents, times_ns: Ints, sequences: Ints) -> tuple[Ints, Ints]:
    """For work at each instant, the line that was running, and the line that it belongs to.

    Work in a backward node, whose sequence number is not -1, belongs to the forward line that made
    the node. Both arrays are indices into `noted.places`, or -1.
    """
    place, start_ns, first_sequence = _read_events(noted)
    ran_in = pick(place, find_latest(start_ns, times_ns))
    made_in = pick(place, find_latest(first_sequence, sequences))
    return ran_in, np.where((sequences >= 0) & (made_in >= 0), made_in, ran_in)


def _read_events(noted: LineEvents) -> tuple[Ints, Ints, Ints]:
    """Each event's line, its time, and autograd's sequence number at that time."""
    place, start_ns, sequence, _ = np.array(noted.events, np.int64).T
    return np.where((place >= 0) & (place < len(noted.places)), place, -1), start_ns, sequence


def flag_new_runs(noted: LineEvents) -> list[bool]:
    """Whether each event is a new run of its line, and not a further round of a comprehension."""
    lines = dict(enumerate(each[:2] for each in noted.places))
    before = [-1, *(event[0] for event in noted.events)]
    pairs = zip(noted.events, before, strict=False)
    return [begins and lines.get(at) != lines.get(last) for (at, _, _, begins), last in pairs]


def _keep_covered(ledger: Ledger, end_ns: int) -> Ledger:
    """Drops the iterations after `end_ns`. The probe stops early if a great many lines run."""
    rows = ledger.rows
    late = rows["iteration"][(rows["start_ns"] > end_ns) & (rows["part"] != "optimizer")]
    if not len(late):
        return ledger
    rows = rows[rows["iteration"] < late.min()]
    iterations = [number for number in ledger.iterations if number < late.min()]
    return replace(ledger, rows=rows, iterations=iterations, seconds=float(rows["seconds"].sum()))
