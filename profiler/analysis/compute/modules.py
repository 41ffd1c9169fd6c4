"""Time per module, taken outside the window.

Forward times come from the probe's clock. A backward node carries the sequence number that it was
given in the forward pass, and so belongs to the innermost module that was running then.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...store.facts import ModuleCalls, convert_fact
from ...store.records import IMPORTED
from ...traces.intervals import find_parents, pick
from ..measured import MeasuredProcess
from ..samples.lines import Code, Frame
from ..schema import ModuleTime
from .ledger import BACKWARD_NODE
from .regions import read_regions
from .traced_calls import TracedCalls, place_calls

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class TimedModules:
    """`rows` is by each module's number. The rest has one entry for each call, by its start."""

    rows: dict[int, ModuleTime]
    module: Ints
    parents: Ints
    times_ns: tuple[Ints, Ints]
    sequences: tuple[Ints, Ints]

    def find_calls(self, start_ns: Ints, sequence: Ints) -> Ints:
        """The innermost call that each operator is owed to, or -1. See `Ledger` for the inputs."""
        forward = _find_innermost(*self.times_ns, self.parents, start_ns)
        backward = _find_innermost(*self.sequences, self.parents, sequence)
        return np.where(sequence < 0, forward, backward)

    def sum_inclusive(self, calls: Ints, values: Floats) -> dict[int, float]:
        """By module, the sum of the values that are owed to it or to the modules that it calls."""
        totals = _add_to_callers(_sum_by(calls, values, len(self.module)), self.parents)
        # A module that calls itself counts once.
        is_outer = pick(self.module, self.parents) != self.module
        sums = _sum_by(self.module[is_outer], totals[is_outer], int(self.module.max()) + 1)
        return dict(enumerate(sums.tolist()))


def time_modules(measured: MeasuredProcess) -> TimedModules | None:
    noted = convert_fact(measured.process.facts.get("modules"), ModuleCalls)
    noted = noted or read_regions(measured)
    traced = place_calls(measured) if noted and noted.calls else None
    if noted is None or traced is None or measured.traced is None:
        return None
    calls = _choose_training_calls(measured, noted, traced)
    if not len(calls):
        return None
    module, start_ns, end_ns, first, last = calls.T
    count, timeline, code = len(calls), measured.timeline, measured.code
    edges_ns = timeline.edges_ns
    turn = np.unique(np.searchsorted(edges_ns, start_ns, side="right"), return_inverse=True)[1]
    parents = find_parents(np.zeros(count, np.int32), start_ns, end_ns, parent_rows=count)

    length = (end_ns - start_ns) / 1e9
    forward = length - _sum_by(parents, length, count)
    callers = _find_innermost(start_ns, end_ns, parents, traced.start_ns)
    operators = _sum_by(callers, np.ones(len(callers)), count)
    in_operators = _sum_by(callers, traced.seconds, count)
    trace = measured.traced.trace
    nodes = trace.find(trace.operators, BACKWARD_NODE)
    owners = _find_innermost(first, last, parents, nodes.sequence)
    backward = _sum_by(owners, nodes.duration_ns / 1e9, count)
    total = _add_to_callers(forward + backward, parents)

    columns = np.ones(count), forward, backward, total, operators, in_operators
    table = np.array([_per_iteration(module, turn, each, len(noted.modules)) for each in columns])
    whole = float(table[1:3].sum())
    lines = dict(enumerate(noted.lines))
    rows = {}
    for number, call in dict(zip(module.tolist(), range(count), strict=True)).items():
        parent, chain = parents[call], _list_callers(call, parents)
        name, kind, file, line = noted.modules[number]
        n, own, back, inclusive, launched, busy = table[:, number].tolist()
        where = code.where((file, line, "")) if code.is_users(file) else None
        rows[number] = ModuleTime(
            name=name,
            kind=kind,
            where=where,
            calls=n,
            forward_seconds=own,
            backward_seconds=back if last.any() else None,
            total_seconds=inclusive,
            share=(own + back) / whole if whole else 0.0,
            operators=launched,
            operator_seconds=busy,
            caller=noted.modules[module[parent]][0] if parent >= 0 else None,
            line=where
            or _locate(lines.get(number), [noted.modules[module[x]] for x in chain], code),
        )
    return TimedModules(rows, module, parents, (start_ns, end_ns), (first, last))


def _list_callers(call: int, parents: Ints) -> list[int]:
    """The call and those that hold it, innermost first."""
    chain = [call]
    while parents[chain[-1]] >= 0:
        chain.append(int(parents[chain[-1]]))
    return chain


def _locate(frame: Frame | None, chain: list[tuple[str, str, str, int]], code: Code) -> str | None:
    """The user's line that calls a module, or else the nearest `forward` that is not torch's."""
    if frame and code.is_users(frame[0]):
        return code.where(frame)
    found = (code.where((file, line, "")) for _, _, file, line in chain if line)
    return next((each for each in found if not each.startswith(("torch/", "torch\\"))), None)


def _add_to_callers(values: Floats, parents: Ints) -> Floats:
    totals = values.copy()
    for row in reversed(range(len(totals))):
        if parents[row] >= 0:
            totals[parents[row]] += totals[row]
    return totals


def _choose_training_calls(
    measured: MeasuredProcess, noted: ModuleCalls, traced: TracedCalls
) -> Ints:
    """By their start, without those of validation, of loading, or recomputed in a backward pass."""
    timeline = measured.timeline
    calls = np.array(noted.calls, np.int64)
    is_forward = [
        label.phase == "compute" and label.part != "backward" for label in timeline.labels
    ]
    # In an imported trace compute begins with an operator, when the model is already running.
    is_imported = measured.process.launch.origin == IMPORTED
    moments_ns = (calls[:, 1] + calls[:, 2]) // 2 if is_imported else calls[:, 1]
    stretch = np.searchsorted(timeline.marks.times_ns, moments_ns, side="right") - 1
    is_known = (calls[:, 0] >= 0) & (calls[:, 0] < len(noted.modules))
    is_known &= (stretch >= 0) & (stretch < len(timeline.label_of)) & (calls[:, 2] <= traced.end_ns)
    calls = calls[is_known][np.array(is_forward)[timeline.label_of[stretch[is_known]]]]
    return np.asarray(calls[np.lexsort((-calls[:, 2], calls[:, 1]))])


def _find_innermost(starts: Ints, ends: Ints, parents: Ints, points: Ints) -> Ints:
    """For each point, the innermost of the nested ranges that holds it, or -1."""
    rows = np.searchsorted(starts, points, side="right") - 1
    while (outside := (rows >= 0) & (ends[rows] <= points)).any():
        rows[outside] = parents[rows[outside]]
    return rows


def _per_iteration(module: Ints, turn: Ints, values: Floats, modules: int) -> Floats:
    """The median for a module that runs every time, so that one stall is not laid at its door."""
    turns = int(turn.max()) + 1
    cells = module * turns + turn
    sums = _sum_by(cells, values, modules * turns).reshape(modules, turns)
    calls = np.bincount(cells, minlength=modules * turns).reshape(modules, turns)
    return np.where(calls.all(axis=1), np.median(sums, axis=1), sums.mean(axis=1))


def _sum_by(rows: Ints, values: Floats, count: int) -> Floats:
    """Row -1 is dropped."""
    return np.bincount(rows + 1, values, count + 1)[1:].astype(np.float64)
