"""Time per module, taken outside the window.

Forward times come from the probe's clock. A backward node carries the sequence number that it was
given in the forward pass, and so belongs to the innermost module that was running then.
"""

import re
from dataclasses import dataclass

import numpy as np

from ...inside.protocol import FORWARD, Stack
from ...store.facts import ModuleCalls
from ...store.records import IMPORTED
from ...traces.events import BACKWARD_NODE, Events
from ...traces.intervals import Floats, Ints, find_latest, find_parents, pick, sum_by
from ..measured import MeasuredProcess
from ..samples.lines import Code, Frame
from ..schema import ModuleTime
from .traced_calls import TracedCalls, place_calls

_COMPILED = "compiled graph"
_NO_FILE = "<unknown>"


@dataclass(frozen=True)
class TimedModules:
    """`rows` is by each module's number. The rest has one entry for each call, by its start."""

    rows: dict[int, ModuleTime]
    module: Ints
    parents: Ints
    times_ns: tuple[Ints, Ints]
    sequences: tuple[Ints, Ints]

    def find_calls(self, start_ns: Ints, sequence: Ints) -> Ints:
        """The innermost call that each operator belongs to, or -1. The inputs are a ledger's."""
        forward = _find_innermost(*self.times_ns, self.parents, start_ns)
        backward = _find_innermost(*self.sequences, self.parents, sequence)
        return np.where(sequence < 0, forward, backward)

    def sum_inclusive(self, calls: Ints, values: Floats) -> dict[int, float]:
        """By module, the sum of the values that belong to it or to the modules that it calls."""
        totals = _add_to_callers(sum_by(calls, values, len(self.module)), self.parents)
        # A module that calls itself counts once.
        is_outer = pick(self.module, self.parents) != self.module
        sums = sum_by(self.module[is_outer], totals[is_outer], int(self.module.max()) + 1)
        return dict(enumerate(sums.tolist()))


def time_modules(measured: MeasuredProcess) -> TimedModules | None:
    noted = measured.fact("modules", ModuleCalls) or _read_calls_from_trace(measured)
    traced = place_calls(measured) if noted and noted.calls else None
    if noted is None or traced is None or measured.traced is None:
        return None
    calls = _choose_training_calls(measured, noted, traced)
    if not len(calls):
        return None
    module, start_ns, end_ns, first, last = calls.T
    count, code = len(calls), measured.code
    numbers = np.searchsorted(measured.timeline.edges_ns, start_ns, side="right")
    iteration = np.unique(numbers, return_inverse=True)[1]  # counted from 0
    parents = find_parents(np.zeros(count, np.int32), start_ns, end_ns, parent_rows=count)

    length = (end_ns - start_ns) / 1e9
    forward = length - sum_by(parents, length, count)
    callers = _find_innermost(start_ns, end_ns, parents, traced.start_ns)
    operators = sum_by(callers, np.ones(len(callers)), count)
    in_operators = sum_by(callers, traced.seconds, count)
    trace = measured.traced.trace
    nodes = trace.find(trace.operators, BACKWARD_NODE)
    owners = _find_innermost(first, last, parents, nodes.sequence)
    backward = sum_by(owners, nodes.duration_ns / 1e9, count)
    total = _add_to_callers(forward + backward, parents)

    columns = np.ones(count), forward, backward, total, operators, in_operators
    table = np.array(
        [_per_iteration(module, iteration, each, len(noted.modules)) for each in columns]
    )
    whole = float(table[1:3].sum())
    lines = dict(enumerate(noted.lines))
    rows = {}
    for number, call in dict(zip(module.tolist(), range(count), strict=True)).items():
        parent = parents[call]
        chain = [noted.modules[module[each]] for each in _list_callers(call, parents)]
        name, kind, file, line = noted.modules[number]
        times, own, back, inclusive, launched, busy = table[:, number].tolist()
        where = code.where((file, line, "")) if code.is_users(file) else None
        rows[number] = ModuleTime(
            name=name,
            kind=kind,
            where=where,
            calls=times,
            forward_seconds=own,
            backward_seconds=back if last.any() else None,
            total_seconds=inclusive,
            share=(own + back) / whole if whole else 0.0,
            operators=launched,
            operator_seconds=busy,
            caller=noted.modules[module[parent]][0] if parent >= 0 else None,
            line=where or _locate(lines.get(number), chain, code),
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
    """Training's forward calls, by their start. A call that backward recomputes is not one."""
    timeline = measured.timeline
    calls = np.array(noted.calls, np.int64)
    is_forward = timeline.in_phase("compute") & ~timeline.in_part("backward")
    # In an imported trace compute begins with an operator, when the model is already running.
    is_imported = measured.process.launch.origin == IMPORTED
    moments_ns = (calls[:, 1] + calls[:, 2]) // 2 if is_imported else calls[:, 1]
    stretch = timeline.marks_before(moments_ns)
    is_known = (calls[:, 0] >= 0) & (calls[:, 0] < len(noted.modules))
    is_known &= (stretch >= 0) & (stretch < len(timeline.label_of)) & (calls[:, 2] <= traced.end_ns)
    calls = calls[is_known][is_forward[stretch[is_known]]]
    return np.asarray(calls[np.lexsort((-calls[:, 2], calls[:, 1]))])


def _find_innermost(starts: Ints, ends: Ints, parents: Ints, points: Ints) -> Ints:
    """For each point, the innermost of the nested ranges that holds it, or -1."""
    rows = find_latest(starts, points)
    while (outside := (rows >= 0) & (ends[rows] <= points)).any():
        rows[outside] = parents[rows[outside]]
    return rows


def _per_iteration(module: Ints, iteration: Ints, values: Floats, modules: int) -> Floats:
    """The mean, or for a module that runs in every iteration the median, which ignores a stall."""
    iterations = int(iteration.max()) + 1
    cells = module * iterations + iteration
    sums = sum_by(cells, values, modules * iterations).reshape(modules, iterations)
    calls = np.bincount(cells, minlength=modules * iterations).reshape(modules, iterations)
    return np.where(calls.all(axis=1), np.median(sums, axis=1), sums.mean(axis=1))


def _read_calls_from_trace(measured: MeasuredProcess) -> ModuleCalls | None:
    """Replaces the modules' probe where it could not run: in compiled code and in imported traces.

    A trace made `with_stack` names the modules. Otherwise each compiled graph counts as one.
    """
    if measured.traced is None:
        return None
    trace, offset_ns = measured.traced.trace, measured.traced.offset_ns
    events = trace.find(trace.python, r"^nn\.Module: ")
    for source in (trace.operators, trace.annotations):
        events = events if len(events) else trace.find(source, "^Torch-Compiled Region")
    if not len(events):
        return None
    events = events[events.thread == events.thread[0]]
    names, firsts, module = np.unique(events.name, return_index=True, return_inverse=True)
    times_ns = events.start_ns - offset_ns, events.end_ns - offset_ns
    calls = zip(module, *times_ns, *_find_sequence_ranges(events, trace.operators), strict=True)
    return ModuleCalls(
        modules=[(*_name_module(trace.names[name]), _NO_FILE, 0) for name in names],
        calls=list(calls),
        lines=[_find_calling_line(measured, time_ns) for time_ns in times_ns[0][firsts]],
    )


def _name_module(event: str) -> tuple[str, str]:
    name = event.partition(": ")[2]
    if event.startswith("nn."):
        return name, re.sub(r"_\d+$", "", name)
    return f"{_COMPILED} {name}".strip(), _COMPILED


def _find_sequence_ranges(events: Events, operators: Events) -> tuple[list[int], list[int]]:
    """Autograd's sequence number at each event's start and end.

    An operator carries the number that is current as it starts, so the next one tells it.
    """
    numbered = operators[(operators.thread == events.thread[0]) & (operators.sequence >= 0)]
    # A backward node's number is an old one, and the count never falls.
    numbered = numbered[numbered.sequence == np.maximum.accumulate(numbered.sequence)]
    numbers = np.append(numbered.sequence, numbered.sequence[-1:] + 1 if len(numbered) else 0)
    first, last = (np.searchsorted(numbered.start_ns, x) for x in (events.start_ns, events.end_ns))
    return numbers[first].tolist(), numbers[last].tolist()


def _find_calling_line(measured: MeasuredProcess, time_ns: int) -> Frame | None:
    """The user's line that called the model, if the clock was inside one at this time."""
    timeline = measured.timeline
    mark = max(0, int(timeline.marks_before(time_ns)))
    site = measured.process.sites.get(int(timeline.marks.codes[mark]))
    if site is None or site.kind != FORWARD:
        return None
    return measured.code.user_frame(measured.fact(f"place:{site.code}", Stack) or ())
