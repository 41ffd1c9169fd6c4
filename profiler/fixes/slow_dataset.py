"""A loader that is slow in one place: a line of the user's, a transform, or pandas."""

import re
from collections.abc import Iterator

from ..analysis.samples.loading import COLLATE, LOADER, READ, WAITING, name_loading_part
from ..analysis.samples.placement import Sample, count_stacks, is_well_seen
from ..changes.project import Frame, frame_of
from .common.case import Case
from .common.effects import Estimate
from .common.images import is_image_work
from .common.loaders import LoaderUse
from .common.overlap import count_worker_threads, describe_waits, lighten, measure_blocked_share
from .fix import Change, Fix

_LEAST_WAIT = 0.15
_DOMINANT = 0.5
_LEAST_PANDAS = 1 / 3  # Its fix is sure and cheap, so less of it is worth a finding.
# Indexing an array takes about a hundredth of the time that indexing a data frame does.
_ARRAY_COST = Estimate(0.01, 0.1, 0.0)


def detect(case: Case) -> Iterator[Change]:
    loader = max(case.loaders, key=lambda loader: case.costs.get(loader.wait, 0.0), default=None)
    if loader is None or (waited := case.costs.get(loader.wait, 0.0) / case.seconds) < _LEAST_WAIT:
        return
    if count_worker_threads(case, loader):  # They explain it.
        return
    sampled = sum(sample.seconds for sample in loader.samples)
    if not sampled:
        return
    if (measure_blocked_share(case, loader) or 0.0) >= _DOMINANT:
        return
    groups: dict[str | Frame, list[Sample]] = {}
    for sample in loader.samples:
        if culprit := _blame(case, loader, sample):
            groups.setdefault(culprit, []).append(sample)
    # What pandas does in C, and in freeing its results, shows as the calling line alone.
    for line in [key for key in groups if not isinstance(key, str)]:
        calling = [s for s in groups.get("pandas", []) if case.user_frame(s.stack) == line]
        if sum(s.seconds for s in calling) > sum(s.seconds for s in groups[line]):
            groups["pandas"] += groups.pop(line)
    shares = {key: sum(s.seconds for s in group) / sampled for key, group in groups.items()}
    culprit = max(shares, key=shares.__getitem__, default="")
    share = shares.get(culprit, 0.0)
    if share < (_LEAST_PANDAS if culprit == "pandas" else _DOMINANT):
        return
    if not is_well_seen(groups[culprit]):
        return

    frame = case.hottest_frame(groups[culprit])
    what = culprit if isinstance(culprit, str) else f"`{case.measured.code.source(culprit)}`"
    if not isinstance(culprit, str) and not case.measured.code.source(culprit):
        what = f"One line of {culprit[2]}"
    evidence = f"{what} takes {share:.0%} of loading. {describe_waits(case, [loader])}"
    if way := case.describe_callers(max(groups[culprit], key=lambda each: each.seconds).stack):
        evidence += f" It is reached from {way}."
    if culprit == "pandas":
        error = (share * (1 - share) / count_stacks(loader.samples)) ** 0.5 * 2
        shown = share, share - error, min(1.0, share + error)
        kept = (1 - each * (1 - cost) for each, cost in zip(shown, _ARRAY_COST, strict=True))
        yield Change(
            title="A data frame is indexed for every sample",
            place=frame,
            evidence=f"Work in {evidence}",
            action="Take arrays from the data frame once, and index those.",
            snippet="self.rows = frame[columns].to_numpy()  # in __init__\n"
            "row = self.rows[index]  # in __getitem__, in place of .iloc or .loc",
            trade_off="The arrays may be a second copy of the table.",
            effect=lighten(loader, Estimate(*kept)),
        )
        return
    if isinstance(culprit, str) and (made := case.project.only_call(re.escape(culprit))):
        frame = frame_of(*made)
    yield Change(
        title="One step of loading dominates it",
        place=frame,
        evidence=evidence,
        action="If it gives the same result every time, do it once. If not, do it for a whole "
        "batch at a time, or on smaller inputs.",
        snippet="# If the step is not random, in __getitem__:\n"
        "if index not in self.cache:  # self.cache = {} in __init__\n"
        "    self.cache[index] = ...  # the result of the slow step\n"
        "value = self.cache[index]",
        trade_off="A cache holds every sample, once in each worker, and ends with them.",
        stake=share * waited,
    )


def _blame(case: Case, loader: LoaderUse, sample: Sample) -> str | Frame | None:
    """The library, transform or line of the user's that a sample of loading is in."""
    depth = next(
        n for n, (file, _, _) in enumerate(sample.stack) if "torch" in file and "data" in file
    )
    inside = sample.stack[depth:]
    files = [file.replace("\\", "/") for file, _, _ in inside]
    if any("/pandas/core/" in file for file in files) and not any(
        "/pandas/io/" in f for f in files
    ):
        return "pandas"
    if loader.trial is not None and is_image_work(case, sample):
        return None
    part, frame = name_loading_part(sample.stack), case.user_frame(inside)
    if any(transform.startswith(f"{part}(") for transform in loader.dataset.transforms):
        return part
    return frame or (None if part in (LOADER, WAITING, READ, COLLATE) else part.partition(".")[0])


FIX = Fix("slow-dataset", "a faster data set", "data", detect)
