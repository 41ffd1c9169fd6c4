"""Finds the calls of some sites among a run's marks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.measured import MeasuredProcess
from ...inside import protocol


class Calls(NamedTuple):
    places: NDArray[np.int64]  # among the marks
    iterations: NDArray[np.int64]  # 0 is the setup
    end_ns: NDArray[np.int64]
    seconds: NDArray[np.float64]  # until the first call that returned, so without later inner ones
    weights: NDArray[np.float64]  # how many like it the real job has, which is 1 but in a rehearsal


def find_calls(measured: MeasuredProcess, origins: list[int]) -> Calls:
    timeline = measured.timeline
    codes, times_ns = timeline.marks.codes, timeline.marks.times_ns
    wanted = [c for c, site in measured.process.sites.items() if (site.origin or c) in origins]
    exits = np.flatnonzero(codes == protocol.EXIT)
    places = np.flatnonzero(np.isin(codes, wanted))
    places = places[places < (exits[-1] if len(exits) else 0)]
    end_ns = times_ns[exits[np.searchsorted(exits, places)]]
    iterations = np.searchsorted(timeline.cuts, places, side="right").astype(np.int64)
    weights = measured.rehearsed.weights[places] if measured.rehearsed else np.ones(len(places))
    return Calls(places, iterations, end_ns, (end_ns - times_ns[places]) / 1e9, weights)
