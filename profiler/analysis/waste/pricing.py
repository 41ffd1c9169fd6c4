"""Gives each wasted call its share of a phase, and counts no second twice."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from ...inside.audit.record import FUNCTION, LINE, LOADING, MODULE, TRAINING
from ...store.facts import Audit, AuditOperator, AuditStep, AuditTurn
from ..measured import MeasuredProcess
from ..resource_use import label_between
from ..timeline.labels import OPTIMIZER, VALIDATION_DATA, WAIT, Label
from ..timeline.own_time import remove_own_time
from . import repeats, unused
from .wasted_calls import Waste, WastedCall

# Where a call is wasted in two ways, the earlier of these has the better cure.
_KINDS = (
    *("run", "growth", "part", "unread", "copied", "sampled", "decoded"),
    *("turn", "rows", "sample", "reduced"),
)
_NAMING_SHARE = 0.8  # A call that fills this much of its line gives the line its name.
_MOST_SLOWDOWN = 2  # of a line or call in one turn, against its quickest turn
_BACKWARD = Label("compute", "backward")

_Timed = TypeVar("_Timed", AuditStep, AuditOperator)


class Audited(NamedTuple):
    audits: list[Audit]
    wastes: list[Waste]
    is_replayed: bool  # Two turns were given one batch.
    loads_alike: bool | None  # The same indices gave the same batch.


def read_audits(measured: MeasuredProcess) -> Audited:
    audits = measured.all_facts("audit", Audit)
    loads = [x for audit in audits[:1] for x in audit.turns if x.indices is not None]
    reloads = [(a, b) for n, b in enumerate(loads) for a in loads[:n] if a.indices == b.indices]
    known = [a.result == b.result for a, b in reloads if None not in (a.result, b.result)]
    # Accelerate reads a batch ahead, so the two do not reach the turns that they were meant for.
    reads_ahead = measured.process.facts.get("framework") in ("accelerate", "transformers")
    is_replayed = any(each.is_replayed for each in audits) and not reads_ahead
    wastes = [
        waste
        for audit in audits
        for waste in (*_price_loop(measured, audit, is_replayed), *_price_loading(measured, audit))
    ]
    return Audited(audits, wastes, is_replayed, all(known) if known else None)


def discount_stalls(turns: list[AuditTurn]) -> list[AuditTurn]:
    """The audit has few turns, so one stall of the machine could make a cheap call look costly."""
    steps = _limit_to_quickest([turn.steps for turn in turns])
    operators = _limit_to_quickest([turn.operators for turn in turns])
    return [replace(x, steps=steps[n], operators=operators[n]) for n, x in enumerate(turns)]


def _limit_to_quickest(turns: list[list[_Timed]]) -> list[list[_Timed]]:
    totals_ns: list[Counter[int]] = [Counter() for _ in turns]  # by site
    for calls, total_ns in zip(turns, totals_ns, strict=True):
        for call in calls:
            total_ns[call.site] += call.net_ns

    def limit(call: _Timed, total_ns: int) -> _Timed:
        most_ns = _MOST_SLOWDOWN * min(each[call.site] for each in totals_ns if call.site in each)
        if total_ns <= most_ns:
            return call
        return replace(call, net_ns=call.net_ns * most_ns // total_ns)

    return [[limit(x, totals_ns[n][x.site]) for x in calls] for n, calls in enumerate(turns)]


def _price_loop(measured: MeasuredProcess, audit: Audit, is_replayed: bool) -> Iterator[Waste]:
    turns = discount_stalls([each for each in audit.turns if each.kind != LOADING])
    if not turns:
        return
    is_training = turns[0].kind == TRAINING
    # What the last turn made may be read after the audit. An iteration may outlast its turn.
    start_ns = turns[0].start_ns
    end_ns = turns[-1].start_ns if len(turns) > 1 else turns[0].end_ns
    spans = [(x.start_ns, x.end_ns) for x in turns[:-1] or turns]
    seconds = _measure_labels(measured, [(start_ns, end_ns)] if is_training else spans)
    phases: dict[str, float] = defaultdict(float)
    for label, each in seconds.items():
        phases[label.phase] += each
    backward = seconds.get(_BACKWARD, 0.0)
    forward = phases["compute"] - backward - seconds.get(OPTIMIZER, 0.0)
    pieces = [
        *repeats.find_in_loop(audit, turns, is_replayed and is_training),
        *unused.find_in_loop(audit, turns),
        *(piece for turn in turns for piece in unused.find_arrays(audit, turn)),
    ]
    wastes: dict[object, Waste] = {}
    for piece in _drop_overlaps([each for each in pieces if start_ns <= each.start_ns < end_ns]):
        found = label_between(measured.timeline, piece.start_ns, piece.end_ns)
        if found is None or (found.phase == "compute" and not is_training):
            continue
        # A replayed batch comes from its loader, and goes to the device, all the same.
        if piece.kind == "sample" and (found.phase == "data" or piece.site.name in ("to", "cuda")):
            continue
        # A call with a gradient also causes its share of the backward pass.
        weight = 1 + backward / forward if piece.has_gradient and forward else 1.0
        share = weight * piece.net_ns / 1e9 / (phases[found.phase] or np.inf)
        _add(wastes, Waste(piece.kind, Label(found.phase), False, len(turns)), piece, share)
    yield from wastes.values()


def _price_loading(measured: MeasuredProcess, audit: Audit) -> Iterator[Waste]:
    groups: dict[Label, list[AuditTurn]] = defaultdict(list)
    for turn in (each for each in audit.turns if each.kind == LOADING):
        label = label_between(measured.timeline, turn.start_ns, turn.end_ns)
        groups[VALIDATION_DATA if label == VALIDATION_DATA else WAIT].append(turn)
    for label, turns in groups.items():
        turn = turns[min(1, len(turns) - 1)]  # The first may open files.
        pieces = [*repeats.find_in_loading(audit, turns), *unused.find_in_loading(audit, turn)]
        wastes: dict[object, Waste] = {}
        inside = [each for each in pieces if turn.start_ns <= each.start_ns < turn.end_ns]
        for piece in _drop_overlaps(inside):
            share = piece.net_ns / turn.net_ns
            _add(wastes, Waste(piece.kind, label, True, len(turns)), piece, share)
        yield from wastes.values()


def _add(wastes: dict[object, Waste], empty: Waste, piece: WastedCall, share: float) -> None:
    place = piece.site.place
    waste = wastes.setdefault((piece.kind, empty.label, piece.reader or place[::2]), empty)
    waste.shares[place] = waste.shares.get(place, 0.0) + share
    waste.saving = min(1.0, waste.saving + share * (1 - piece.needed))
    waste.pieces.append(piece)


def _drop_overlaps(pieces: list[WastedCall]) -> list[WastedCall]:
    """Of nested pieces of one kind, keeps the outermost, less the time of earlier kinds in it."""
    kept: list[WastedCall] = []
    for kind in _KINDS:
        taken = sorted(kept, key=lambda each: each.start_ns)
        starts = [each.start_ns for each in taken]
        reach = np.maximum.accumulate([0, *(each.end_ns for each in taken)])
        for piece in _keep_outermost([each for each in pieces if each.kind == kind]):
            first, last = (bisect.bisect_left(starts, x) for x in (piece.start_ns, piece.end_ns))
            left_ns = piece.net_ns - sum(each.net_ns for each in taken[first:last])
            if reach[first] <= piece.start_ns and 2 * left_ns > piece.net_ns:
                kept.append(piece._replace(net_ns=left_ns))
    return kept


def _keep_outermost(pieces: list[WastedCall]) -> list[WastedCall]:
    kept: list[WastedCall] = []
    for piece in sorted(pieces, key=lambda each: (each.start_ns, -each.end_ns)):
        if not kept or piece.start_ns >= kept[-1].end_ns:
            kept.append(piece)
        elif piece.net_ns >= _NAMING_SHARE * kept[-1].net_ns and _is_better_name(piece, kept[-1]):
            kept[-1] = piece._replace(end_ns=kept[-1].end_ns)
    return kept


def _is_better_name(inner: WastedCall, outer: WastedCall) -> bool:
    """A call is better than its line, and a line of the user's than the library's call of it."""
    if outer.site.kind == LINE:
        return inner.site.kind in (FUNCTION, MODULE) and inner.site.place == outer.site.place
    return outer.site.name.endswith(("__getitem__", "__call__"))


def _measure_labels(measured: MeasuredProcess, spans: list[tuple[int, int]]) -> dict[Label, float]:
    """Each label's seconds within the spans, on the host and without the audit's own time."""
    timeline = measured.timeline
    times_ns = timeline.marks.times_ns
    net_ns = remove_own_time(times_ns, measured.process.read_marks(".pauses"), 0)
    inside = sum(np.diff(np.clip(times_ns, *span)) for span in spans)
    lengths = np.diff(net_ns) * inside / np.maximum(1, np.diff(times_ns)) / 1e9
    sums = np.bincount(timeline.label_of, lengths, len(timeline.labels))
    return dict(zip(timeline.labels, sums.tolist(), strict=True))
