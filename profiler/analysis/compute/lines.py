"""Lays the traced compute to the user's lines, by the times at which they ran."""

from dataclasses import replace

import numpy as np

from ...store.facts import LineEvents, convert_fact
from ...traces.intervals import pick
from ..measured import MeasuredProcess
from ..samples.lines import Frame
from .ledger import Ledger, Usage


def measure_lines(measured: MeasuredProcess, ledger: Ledger) -> dict[Frame, Usage]:
    noted = convert_fact(measured.process.facts.get("lines"), LineEvents)
    if noted is None or not noted.events:
        return {}
    ledger = _keep_covered(ledger, noted.end_ns)
    if not ledger.iterations or ledger.rows.empty:
        return {}
    place, start_ns, sequence, _ = np.array(noted.events, np.int64).T
    place[(place < 0) | (place >= len(noted.places))] = -1
    rows, timeline, turns = ledger.rows, measured.timeline, len(ledger.iterations)
    ran_in = pick(place, np.searchsorted(start_ns, rows["start_ns"], side="right") - 1)
    made_in = pick(place, np.searchsorted(sequence, rows["sequence"], side="right") - 1)
    is_moved = (rows["sequence"].to_numpy() >= 0) & (made_in >= 0)
    owner = np.where(is_moved, made_in, ran_in)

    # The compute that the clock had counted by each event, in the ledger's own iterations.
    times_ns, size = timeline.marks.times_ns, len(noted.places) + 1
    in_compute = np.array([label.phase == "compute" for label in timeline.labels])
    first = np.searchsorted(times_ns, min(rows["start_ns"].min(), start_ns[0]), side="right") - 1
    span = np.arange(max(0, first), timeline.cuts[ledger.iterations[-1]])
    lengths = (times_ns[span + 1] - times_ns[span]) * in_compute[timeline.label_of[span]]
    edges_ns = np.append(start_ns, noted.end_ns)
    counted = np.interp(edges_ns, times_ns[span[0] : span[-1] + 2], np.append(0, lengths.cumsum()))
    spent = np.diff(counted) / 1e9
    seconds = np.bincount(place + 1, spent, size)
    calls = np.bincount(place + 1, np.array(list_runs(noted)) * (spent > 0), size)
    if not ledger.is_on_device:
        moved = rows["seconds"].to_numpy() * is_moved
        seconds += np.bincount(owner + 1, moved, size) - np.bincount(ran_in + 1, moved, size)
        ledger = replace(ledger, seconds=float(spent.sum()))
    found = {
        frame: ledger.summarise(
            rows[owner == number],
            float(seconds[number + 1]) / turns,
            float(calls[number + 1]) / turns,
        )
        for number, frame in enumerate(noted.places)
        if seconds[number + 1] > 0
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].seconds))


def list_runs(noted: LineEvents) -> list[bool]:
    """Whether each event is a new run of its line, and no further turn of a comprehension."""
    lines = dict(enumerate(each[:2] for each in noted.places))
    before = [-1, *(event[0] for event in noted.events)]
    pairs = zip(noted.events, before, strict=False)
    return [begins and lines.get(at) != lines.get(last) for (at, _, _, begins), last in pairs]


def _keep_covered(ledger: Ledger, end_ns: int) -> Ledger:
    """The probe stops early where a great many lines run."""
    rows = ledger.rows
    late = rows["iteration"][(rows["start_ns"] > end_ns) & (rows["part"] != "optimizer")]
    if not len(late):
        return ledger
    rows = rows[rows["iteration"] < late.min()]
    iterations = [number for number in ledger.iterations if number < late.min()]
    return replace(ledger, rows=rows, iterations=iterations, seconds=float(rows["seconds"].sum()))
