"""The script reads through its data before training starts, as to compute a mean."""

import re
from collections.abc import Iterator

import numpy as np

from ... import units
from ...changes.project import Frame
from ...inside import protocol
from ..common.calls import find_calls
from ..common.case import Case
from ..common.effects import sum_by_key
from ..fix import Change, Fix

_LEAST_SECONDS = 0.5
_LEAST_FETCHES = 3  # Fewer is a look at the data, and no pass.
_READS_A_SAMPLE = re.compile(r"__getitems?__$|pil_loader$|load_image$")
_SNIPPET = """\
cache = pathlib.Path("statistics.pt")  # Delete it when the data or the transforms change.
if not cache.exists():
    torch.save(compute_statistics(), cache)  # the pass that runs now
statistics = torch.load(cache)"""


def detect(case: Case) -> Iterator[Change]:
    seconds, frame = max(_time_loader_pass(case), _time_sampled_pass(case), key=lambda x: x[0])
    if seconds < _LEAST_SECONDS:
        return
    setup = case.report.setup_seconds
    yield Change(
        title="The data is read through before training starts",
        place=frame,
        evidence=f"A pass over the data that feeds no model takes {units.duration(seconds)}"
        + (f" of the {units.duration(setup)} before the first iteration." if setup else "."),
        action="Save its result, such as the mean and deviation, and load that on later starts.",
        snippet=_SNIPPET,
        trade_off="The saved result goes stale if the data changes.",
        seconds_per_start=seconds,
    )


def _time_loader_pass(case: Case) -> tuple[float, Frame | None]:
    """The longest series of one loader's fetches with no model called among them."""
    sites, marks = case.sites, case.measured.timeline.marks
    forwards = find_calls(case, [c for c, s in sites.items() if s.kind == protocol.FORWARD])
    best: tuple[float, Frame | None] = (0.0, None)
    for site in sites.values():
        if site.kind != protocol.FETCH:
            continue
        calls = find_calls(case, [site.code])
        early = calls.iterations == 0
        indices, ends_ns = calls.marks[early], calls.end_ns[early]
        if len(indices) < _LEAST_FETCHES:
            continue
        if not ((forwards.marks > indices[0]) & (forwards.marks < indices[-1])).any():
            # What lies between two passes, such as building the model, is no part of either.
            is_in_pass = (
                marks.codes[np.minimum(indices + 1, len(marks.codes) - 1)] != protocol.EXHAUSTED
            )
            gaps_ns = (marks.times_ns[indices[1:]] - ends_ns[:-1])[is_in_pass[:-1]]
            seconds = float(calls.seconds[early].sum() + gaps_ns.sum() / 1e9)
            if seconds > best[0]:
                best = seconds, case.user_frame(case.stack_at_site(site.code))
    return best


def _time_sampled_pass(case: Case) -> tuple[float, Frame | None]:
    """A data set that is indexed by hand shows in the setup's samples alone."""
    code = case.measured.code
    rows = []
    for sample in case.measured.sampled.setup:
        if sample.part:  # imports, or a loader's
            continue
        for depth, (file, _, function) in enumerate(sample.stack):
            if (code.is_users(file) or "datasets" in file) and _READS_A_SAMPLE.search(function):
                rows.append((code.user_frame(sample.stack[:depth]), sample.seconds))
                break
    return next(((seconds, x) for x, seconds in sum_by_key(rows).items() if x), (0.0, None))


FIX = Fix("cache-statistics", "saved statistics", None, detect)
