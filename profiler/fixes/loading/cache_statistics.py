"""A pass over the data before training starts."""

import re
from collections.abc import Iterator

import numpy as np

from ... import units
from ...changes.project import Frame
from ...inside import protocol
from ..common.calls import find_calls
from ..common.case import Case
from ..fix import Change, Fix

_LEAST_SECONDS = 0.5
_LEAST_FETCHES = 3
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
    measured = case.measured
    sites, marks = measured.process.sites, measured.timeline.marks
    forwards = find_calls(measured, [c for c, s in sites.items() if s.kind == protocol.FORWARD])
    best: tuple[float, Frame | None] = (0.0, None)
    for site in sites.values():
        if site.kind != protocol.FETCH:
            continue
        calls = find_calls(measured, [site.code])
        early = calls.iterations == 0
        places, ends_ns = calls.places[early], calls.end_ns[early]
        if len(places) < _LEAST_FETCHES:
            continue
        if not ((forwards.places > places[0]) & (forwards.places < places[-1])).any():
            # What lies between two passes, such as building the model, is no part of either.
            goes_on = (
                marks.codes[np.minimum(places + 1, len(marks.codes) - 1)] != protocol.EXHAUSTED
            )
            gaps_ns = (marks.times_ns[places[1:]] - ends_ns[:-1])[goes_on[:-1]]
            seconds = float(calls.seconds[early].sum() + gaps_ns.sum() / 1e9)
            if seconds > best[0]:
                best = seconds, measured.code.user_frame(case.place(site.code))
    return best


def _time_sampled_pass(case: Case) -> tuple[float, Frame | None]:
    """A data set that is indexed by hand shows in the setup's samples alone."""
    code = case.measured.code
    seconds: dict[Frame, float] = {}
    for sample in case.measured.sampled.setup:
        if sample.part:  # imports, or a loader's
            continue
        for depth, (file, _, function) in enumerate(sample.stack):
            is_data = code.is_users(file) or "datasets" in file
            if is_data and _READS_A_SAMPLE.search(function):
                if frame := code.user_frame(sample.stack[:depth]):
                    seconds[frame] = seconds.get(frame, 0.0) + sample.seconds
                break
    frame = max(seconds, key=seconds.__getitem__, default=None)
    return (seconds[frame], frame) if frame else (0.0, None)


FIX = Fix("cache-statistics", "saved statistics", None, detect)
