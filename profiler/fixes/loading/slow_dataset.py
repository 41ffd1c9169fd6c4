"""Loading is slow in one place: a line of yours, a transform, or pandas."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...analysis.samples.loading import is_in_loader
from ...analysis.samples.placement import count_stacks
from ...changes.project import frame_of
from ..common.case import Case
from ..common.effects import Estimate, sum_seconds
from ..common.loaders import LoaderUse
from ..compute.hot_line import SlowCode, find_slow_code
from ..compute.suspects import PANDAS
from ..fix import Change, EarlierFindings, Fix, Order
from ..waste import repeated_work
from ..waste.wastes import list_wastes, make_sample
from .overlap import describe_waits, reduce_loading

# Indexing an array takes about a hundredth of the time that indexing a data frame does.
_ARRAY_COST = Estimate(0.01, 0.1, 0.0)
_LEAST_SHARE = 0.5  # of loading
_VARIES = " Loading the same samples twice gave other batches, so not all of it can be cached."


def detect(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    """Only the first change is reported, since they all shorten the same loading."""
    slow = [x for x in find_slow_code(case, earlier) if is_in_loader(x.main.sample.stack)]
    changes = [
        _advise_on_pandas(case, loader, each)
        for each in slow
        for loader in case.loaders
        if each.main.layer == PANDAS and loader.wait.phase == each.main.sample.phase
    ]
    wastes = sorted(list_wastes(case, "sample"), key=lambda each: -each.share)
    for waste in (x for x in wastes if x.is_in_loader and not earlier.explains(make_sample(x))):
        title = "Each sample is prepared again in every epoch"
        changes += [replace(x, title=title) for x in repeated_work.advise(case, waste)]
    waited = sum(case.share(each.wait) for each in case.loaders)
    steps = (x for x in slow if x.is_one_step and x.change.affected_share >= _LEAST_SHARE * waited)
    changes += [_describe_step(case, each) for each in steps]
    yield from (replace(each, key="", explains=None) for each in changes[:1])


def _advise_on_pandas(case: Case, loader: LoaderUse, found: SlowCode) -> Change:
    # What pandas does in C, and in freeing its results, shows as the calling line alone.
    lines = {case.user_frame(each.stack) for each in found.samples}
    inside = sum(x.seconds for x in loader.samples if case.user_frame(x.stack) in lines)
    share = inside / sum_seconds(loader.samples)
    error = (share * (1 - share) / count_stacks(loader.samples)) ** 0.5 * 2
    shown = share, share - error, min(1.0, share + error)
    kept = (1 - each * (1 - cost) for each, cost in zip(shown, _ARRAY_COST, strict=True))
    return Change(
        title="A data frame is indexed for every sample",
        place=found.change.place,
        evidence=f"Work in pandas takes {share:.0%} of loading. {describe_waits(case, [loader])}",
        action="Take arrays from the data frame once, and index those.",
        snippet="self.rows = frame[columns].to_numpy()  # in __init__\n"
        "row = self.rows[index]  # in __getitem__, in place of .iloc or .loc",
        trade_off="The arrays may be a second copy of the table.",
        effect=reduce_loading(loader, Estimate(*kept)),
    )


def _describe_step(case: Case, found: SlowCode) -> Change:
    made = found.main.layer and case.project.only_call(re.escape(found.main.layer))
    return replace(
        found.change,
        title="One step of loading dominates it",
        place=frame_of(*made) if made else found.change.place,
        evidence=found.change.evidence + (_VARIES if case.audited.loads_alike is False else ""),
        action="Give it smaller inputs, or do it for a whole batch at a time."
        if case.audited.loads_alike is not None
        else "Run `trainprof run --preview`, which sees whether its result can be cached.",
        trade_off="It depends on your change.",
    )


FIX = Fix("slow-dataset", "a faster data set", "data", detect_rest=detect, order=Order.SLOW_CODE)
