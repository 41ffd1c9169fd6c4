"""The critical path of a step, made small enough to draw."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from ...traces import Segment
from ..costs import Costs
from ..measured import MeasuredProcess
from .what_if import replay_trace

HOST = "host"
LOADING = "data"

_COLUMNS = 400


class PathWork(NamedTuple):
    """One kind of work on one lane, as far as it lies on the path."""

    lane: str
    kind: str
    seconds: float
    share: float


class Stroke(NamedTuple):
    """One bar of the drawing. `left` and `width` are shares of the step."""

    work: PathWork
    left: float
    width: float


class CriticalPath(NamedTuple):
    seconds: float
    lanes: list[str]  # the host first
    works: list[PathWork]  # the longest first
    strokes: list[Stroke]

    @property
    def host_share(self) -> float:
        return sum(work.share for work in self.works if work.lane == HOST)


def find_critical_path(measured: MeasuredProcess, costs: Costs) -> CriticalPath | None:
    replayed = replay_trace(measured, costs)
    if replayed is None:
        return None
    segments = replayed.replay.find_critical_path()
    if wait := replayed.unseen_wait_seconds:
        later = (Segment(s.lane, s.kind, s.start + wait, s.end + wait) for s in segments)
        segments = [Segment(HOST, LOADING, 0.0, wait), *later]
    return _summarise_path(segments) if segments else None


def _summarise_path(segments: list[Segment]) -> CriticalPath:
    """A path can change lanes thousands of times, so each column shows the work that fills most."""
    seconds = segments[-1].end
    totals: dict[tuple[str, str], float] = defaultdict(float)
    columns: list[dict[tuple[str, str], float]] = [defaultdict(float) for _ in range(_COLUMNS)]
    for segment in segments:
        key = segment.lane, segment.kind
        totals[key] += segment.end - segment.start
        left, right = (_COLUMNS * time / seconds for time in (segment.start, segment.end))
        for column in range(int(left), min(int(right) + 1, _COLUMNS)):
            columns[column][key] += min(right, column + 1) - max(left, column)
    works = {key: PathWork(*key, total, total / seconds) for key, total in totals.items()}

    strokes, start = [], 0
    for key, run in itertools.groupby(max(each, key=each.__getitem__) for each in columns):
        length = len(list(run))
        strokes.append(Stroke(works[key], start / _COLUMNS, length / _COLUMNS))
        start += length
    lanes = sorted({HOST, *(each.work.lane for each in strokes)}, key=lambda x: (len(x), x))
    longest_first = sorted(works.values(), key=lambda work: -work.seconds)
    return CriticalPath(seconds, lanes, longest_first, strokes)
