"""Finds the calls of some sites among a run's marks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...inside import protocol
from .case import Case
from .loaders import LoaderUse


class Calls(NamedTuple):
    """Each array has one entry for each call."""

    marks: NDArray[np.int64]  # the index of the call's mark
    iterations: NDArray[np.int64]  # 0 is the setup
    end_ns: NDArray[np.int64]
    seconds: NDArray[np.float64]  # until the next return, which may be that of a call inside it
    weights: NDArray[np.float64]  # how many calls of the real job it stands for, in a rehearsal


def find_calls(case: Case, origins: list[int]) -> Calls:
    timeline, rehearsed = case.measured.timeline, case.measured.rehearsed
    codes, times_ns = timeline.marks.codes, timeline.marks.times_ns
    wanted = [code for code, site in case.sites.items() if (site.origin or code) in origins]
    exits = np.flatnonzero(codes == protocol.EXIT)
    marks = np.flatnonzero(np.isin(codes, wanted))
    marks = marks[marks < (exits[-1] if len(exits) else 0)]
    end_ns = times_ns[exits[np.searchsorted(exits, marks)]]
    iterations = np.searchsorted(timeline.cuts, marks, side="right").astype(np.int64)
    weights = rehearsed.weights[marks] if rehearsed else np.ones(len(marks))
    return Calls(marks, iterations, end_ns, (end_ns - times_ns[marks]) / 1e9, weights)


def find_loader_calls(case: Case, loader: LoaderUse) -> tuple[Calls, Calls]:
    """The calls that make an iterator of the loader, and those that fetch a batch from it."""
    openers = [code for code, site in case.sites.items() if site.fetch == loader.site]
    return find_calls(case, openers), find_calls(case, [loader.site])
