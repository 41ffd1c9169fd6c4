"""Lays the run's time to the user's stacks, leaving out arithmetic at a healthy rate."""

import math

from ...analysis.samples.loading import is_in_loader, name_loading_part
from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import GLUE
from ...inside.phases import CLAIMS, STEADY
from ...inside.protocol import Stack
from .case import Case
from .effects import sum_phase
from .images import is_image_work
from .loaders import LoaderUse
from .slow_compute import Suspect, list_slow_compute

PANDAS = "pandas"


def list_suspects(case: Case) -> list[Suspect]:
    samples = [
        *_weigh(case, "other"),
        *_list_unsampled(case),
        *(x for phase in CLAIMS for x in _weigh(case, phase)),
        *(x for x in _weigh(case, "validation") if x.part not in ("forward", "data")),
    ]
    if not case.loaders:
        samples += _weigh(case, "data")
    if not case.analysis.compute.lines:
        samples += [x for x in _weigh(case, "compute") if _is_not_torch(case, x)]
    loading = [each for loader in case.loaders for each in _weigh_loading(case, loader)]
    return [*map(Suspect, samples), *loading, *list_slow_compute(case)]


def _weigh(case: Case, phase: str) -> list[Sample]:
    """A steady phase may hold more than the window saw of it, so it is never scaled up."""
    samples, window = case.samples(phase), case.measured.window
    scale = sum_phase(case.costs, phase) / (sum(each.seconds for each in samples) or math.inf)
    if phase in STEADY and case.measured.rehearsed is None:
        scale = min(scale, case.iterations / (window.iterations or math.inf))
    elif phase not in STEADY and case.recurrence(phase).is_final:
        return []
    return [each._replace(seconds=each.seconds * scale) for each in samples]


def _weigh_loading(case: Case, loader: LoaderUse) -> list[Suspect]:
    """The wait is shared out by what the loader was doing, in the loop or in its workers."""
    whole = sum(each.seconds for each in loader.samples)
    if loader.settings.workers and case.costs.get(loader.wait, 0.0) < 4e-3 * case.iterations:
        return []  # That much is the handing over of batches, which a faster line would not save.
    scale = case.costs.get(loader.wait, 0.0) / (whole or math.inf)
    named = ((each, _name_step(case, loader, each)) for each in loader.samples)
    return [
        Suspect(each._replace(seconds=each.seconds * scale), layer=name)
        for each, name in named
        if name or _is_in_dataset(case, each.stack)
    ]


def _name_step(case: Case, loader: LoaderUse, sample: Sample) -> str | None:
    """pandas or a transform, which is one cause on however many lines."""
    files = " ".join(file for file, _, _ in sample.stack).replace("\\", "/")
    if "/pandas/core/" in files and "/pandas/io/" not in files:
        return PANDAS
    part = name_loading_part(sample.stack)
    is_transform = any(each.startswith(f"{part}(") for each in loader.dataset.transforms)
    return part if is_transform and not (loader.trial and is_image_work(case, sample)) else None


def _is_in_dataset(case: Case, stack: Stack) -> bool:
    frame = case.user_frame(stack)
    return frame is not None and is_in_loader(stack[: len(stack) - stack[::-1].index(frame)])


def _list_unsampled(case: Case) -> list[Sample]:
    """Work in `other` that is too rare to fall in the window, by the whole run's stacks."""
    seconds = case.phase_seconds("other")
    start, stop = case.measured.bounds
    is_rare = seconds > 3 * seconds[start:stop].mean() if stop > start else seconds < 0
    is_rare[[0, -1]] = False
    found = [
        each
        for each in case.whole_run_stacks
        if each.label.phase == "other"
        and 0 < each.iteration <= len(is_rare)
        and is_rare[each.iteration - 1]
    ]
    unseen = sum_phase(case.costs, "other") - sum(each.seconds for each in _weigh(case, "other"))
    if not found or unseen <= 0 or case.measured.rehearsed is not None:
        return []
    return [Sample("other", "", each.stack, unseen / len(found), 1) for each in found]


def _is_not_torch(case: Case, sample: Sample) -> bool:
    """With no trace, only time in another library is known not to be the model's arithmetic."""
    file = sample.stack[-1][0] if sample.stack else ""
    return sample.part == GLUE.part and "-packages" in file and "torch" not in file
