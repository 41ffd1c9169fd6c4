"""The job as a whole: where its epochs end, and how many iterations it has when run in full."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..inside import protocol
from ..inside.outline.outline import Outline
from ..store.records import Loader, Site
from .measured import MeasuredProcess
from .rehearsed_job import RehearsedJob


@dataclass(frozen=True)
class JobShape:
    outline: Outline
    has_epochs: bool
    epoch_ends: list[int]  # the recorded iterations that ended an epoch, cut short or not
    epoch_iterations: int | None  # of a whole epoch
    total_iterations: int | None


def measure_job(measured: MeasuredProcess) -> JobShape:
    process, count = measured.process, measured.timeline.iterations
    if measured.rehearsed is not None:
        return _measure_rehearsed(measured, measured.rehearsed)
    outline = measured.fact("outline", Outline) or Outline()
    if any(site.kind == protocol.ENVIRONMENT for site in process.sites.values()):
        outline = Outline()  # In reinforcement learning, passes over a rollout are not epochs.
    cuts = measured.all_facts("ended_epoch", int)  # where a preview ended an epoch early
    sites = _list_training_loaders(measured)
    ends, length = _find_reopenings(measured, sites), outline.epoch_iterations
    if length and not process.facts.get("framework") and not cuts:
        ends = list(range(length, count + 1, length))  # The loop counts its steps itself.
    elif not length and len(ends) == count - 1 > 1 and (_count_batches(measured, sites) or 0) != 1:
        sites, ends = [], []  # A loader that is opened for every batch makes no epochs.
    elif not length and ends and ends[0] < min(cuts, default=math.inf):
        length = ends[0]
    elif not length:
        lengths = (_count_iterations(measured, sites), outline.most_epoch_iterations)
        length = min(filter(None, lengths), default=None)
    is_last_cut = bool(cuts) and max(ends, default=0) < cuts[-1] and count <= cuts[-1] + 1
    if is_last_cut or (measured.has_finished and length and count - max(ends, default=0) == length):
        ends.append(count)

    totals = (outline.most_iterations, (outline.epochs or 0) * (length or 0))
    total = count if measured.has_finished else min(filter(None, totals), default=None)
    if total is not None and total < count:
        total = None  # The source was misread, or the loop runs more than once.
    if length and total:
        length = min(length, total)
    return JobShape(outline, bool(sites or length), ends, length, total)


def _measure_rehearsed(measured: MeasuredProcess, job: RehearsedJob) -> JobShape:
    """Passes are epochs if a loader feeds them, or else if no further loop repeats them."""
    has_loader = any(each.has_loader for each in job.passes) or _list_training_loaders(measured)
    levels = max((each.levels for each in job.passes), default=0)
    has_epochs = bool(has_loader or levels == 1)
    ends = np.searchsorted(measured.timeline.edges_ns, [each.time_ns for each in job.passes]) - 1
    length = round(statistics.median(job.pass_lengths or [job.iterations])) if has_epochs else None
    return JobShape(Outline(), has_epochs, ends.tolist(), length, job.iterations)


def _list_training_loaders(measured: MeasuredProcess) -> list[Site]:
    """The sites of the loader that defines an epoch: the longest that feeds most iterations."""
    sites: dict[Loader, list[Site]] = defaultdict(list)
    for site in measured.process.sites.values():
        if site.loader is not None:
            sites[site.loader].append(site)
    feeding = [
        loader
        for loader, each in sites.items()
        if 2 * np.count_nonzero(_count_loading(measured, each)) > measured.timeline.iterations
    ]
    return sites[max(feeding, key=lambda loader: loader.batches or 0)] if feeding else []


def _find_reopenings(measured: MeasuredProcess, loaders: list[Site]) -> list[int]:
    """The iterations after which the training loader was opened again."""
    fetches, sites = {site.code for site in loaders}, measured.process.sites.values()
    opens = [site for site in sites if site.kind == protocol.OPEN and site.fetch in fetches]
    return [int(end) for end in np.flatnonzero(_count_loading(measured, opens)) if end]


def _count_batches(measured: MeasuredProcess, sites: list[Site]) -> int | None:
    noted = measured.fact("epoch_batches", int)
    return next((site.loader.batches or noted for site in sites if site.loader), None)


def _count_iterations(measured: MeasuredProcess, sites: list[Site]) -> int | None:
    """The iterations in one pass over the training loader. Each may take several batches."""
    if not (batches := _count_batches(measured, sites)):
        return None
    return math.ceil(batches / max(1, round(float(np.median(_count_loading(measured, sites))))))


def _count_loading(measured: MeasuredProcess, sites: list[Site]) -> NDArray[np.intp]:
    """For each iteration, how often it called these sites to load for training."""
    timeline, wanted = measured.timeline, {site.code for site in sites}
    codes = [code for code, x in measured.process.sites.items() if (x.origin or code) in wanted]
    is_loading = np.isin(timeline.marks.codes[:-1], codes) & timeline.in_phase("data")
    return np.diff(np.searchsorted(np.flatnonzero(is_loading), timeline.cuts))
