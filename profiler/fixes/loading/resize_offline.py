"""Images are decoded at full size and then shrunk, every time that they are read."""

import os
import re
import shlex
from collections.abc import Iterator

from ... import units
from ...analysis.samples.loading import DECODE, READ, name_loading_part
from ...analysis.samples.placement import Sample, count_stacks, has_enough_stacks
from ...changes.edits import NO_EDIT, Edit, ImageCopy, require_all
from ...changes.origins import find_paths
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain, sum_seconds
from ..common.loaders import LoaderUse
from ..fix import Allowance, Change, Fix
from ..prediction import is_worthwhile
from .overlap import describe_waits, measure_blocked_share, reduce_loading

# The trial times a few images in a tight loop with warm caches, so it may be off by this factor.
_TRIAL_ERROR = 1.4
# Stored any nearer their final size, images would gain less than they lose by being encoded again.
_MOST_KEPT = 0.8
# Work done in C shows in a stack only as the line that called it.
_IMAGE_LINES = re.compile(r"imread|imdecode|\.resize\(|Image\.open\(|\.convert\(")
_RESIZING = re.compile(r"(^|\.)(_?resize\w*|resized_crop|interpolate)$")
_SPLITS = re.compile(r"train|val|test|dev", re.IGNORECASE)


def detect(case: Case) -> Iterator[Change]:
    loaders = [loader for loader in case.loaders if loader.trial and loader.dataset.resize]
    savings = [each for loader in loaders if (each := _predict_resized(case, loader))]
    if not savings or not is_worthwhile(case, chain(savings)):
        return
    trial, resize = loaders[0].trial, loaders[0].dataset.resize
    if trial is None or resize is None:
        return
    roots = list(dict.fromkeys(root for loader in loaders if (root := _find_root(loader))))
    trade_off = (
        "It takes a second copy of the data, whose pixels differ slightly, and fixes the largest "
        "size. Labels that are given in pixels must be scaled too."
    )
    if resize.crop_area:
        least = (max(resize.sides) / trial.size) ** 2
        trade_off += (
            f" Random crops of under {least:.0%} of an image are enlarged from fewer pixels."
        )
    made = [each.frame for each in case.calls_of(resize.name)]
    copies = [
        ImageCopy(folder, f"{os.path.basename(folder)}-{trial.size}", trial.size, trial.keep_aspect)
        for folder in list_data_folders(case, roots)
    ]
    yield Change(
        title="The same images are resized in every epoch",
        place=next(iter(made), None) or case.hottest_frame(loaders[0].samples) or loaders[0].place,
        evidence=f"{describe_waits(case, loaders)} An image of {trial.megapixels:.2g} "
        f"megapixels takes {units.duration(trial.original_seconds)} to decode and resize; stored "
        f"at {trial.size} pixels, it took {units.duration(trial.prepared_seconds)}.",
        action=f"Resize the images once, to {trial.size} pixels, and train on the copy.",
        snippet=_write_commands(copies),
        trade_off=trade_off,
        allows=frozenset({Allowance.PIXELS}),
        params={
            "size": trial.size,
            "keep_aspect": trial.keep_aspect,
            "lossless": False,
            "roots": roots,
        },
        effect=chain(savings),
        edit=_read_from_copies(case, roots, copies),
    )


def _predict_resized(case: Case, loader: LoaderUse) -> Effect | None:
    trial = loader.trial
    if trial is None or not 0 < trial.prepared_seconds < _MOST_KEPT * trial.original_seconds:
        return None
    share, error = _measure_image_share(case, loader)
    # Waiting for storage may be for each file rather than for each byte.
    computing = min(share, 1 - (measure_blocked_share(case, loader) or 0.0))
    kept = trial.prepared_seconds / trial.original_seconds
    return reduce_loading(
        loader,
        Estimate(
            likely=1 - computing * (1 - kept),
            worst=1 - max(0.0, computing - error) * max(0.0, 1 - kept * _TRIAL_ERROR),
            best=1 - min(1.0, share + error) * (1 - kept / _TRIAL_ERROR),
        ),
    )


def _measure_image_share(case: Case, loader: LoaderUse) -> tuple[float, float]:
    """The share of the loader's work that the trial stands for, and how far off that may be."""
    sampled = sum_seconds(loader.samples)
    if sampled and has_enough_stacks(loader.samples):
        share = sum(s.seconds for s in loader.samples if is_image_work(case, s)) / sampled
        return share, count_stacks(loader.samples) ** -0.5  # two standard errors, at most
    # Too few samples fell in the window, so compare the trial's time with the clock's.
    settings, trial = loader.settings, loader.trial
    if trial is None or settings.workers or not settings.batch_size:
        return 0.0, 0.0
    images = case.training_batches * settings.batch_size
    if not loader.is_training:
        images = round(case.recurrence("validation").times * (settings.samples or 0))
    waited = case.costs.get(loader.wait, 0.0)
    return min(0.9, images * trial.original_seconds / waited) if waited else 0.0, 0.2


def _find_root(loader: LoaderUse) -> str | None:
    files = loader.dataset.files
    return loader.dataset.root or (os.path.commonpath(files) if len(set(files)) > 1 else None)


def _write_commands(copies: list[ImageCopy]) -> str:
    return "\n".join(
        f"{shlex.join(copy.command())}\n"
        f"# Then read from {shlex.quote(copy.name)} instead. The transforms can stay as they are."
        for copy in copies
    )


def _read_from_copies(case: Case, roots: list[str], copies: list[ImageCopy]) -> Edit:
    """Change the argument or the literal that names the images' folder, or the one above it."""
    here, edits, made = case.project.directory, [], []
    for copy in copies if roots else ():
        folder = os.path.join(here, copy.source)
        made.append(copy._replace(source=os.path.relpath(folder, here)))
        edit = NO_EDIT
        for origin in find_paths(case.project, {folder, *roots}.__contains__):
            inside = os.path.relpath(os.path.join(here, os.path.expanduser(origin.value)), folder)
            if not inside.startswith(".."):
                edit += origin.set(os.path.normpath(os.path.join(copy.name, inside)))
        edits.append(edit)
    return require_all(*edits) + Edit(copies=tuple(made))


def is_image_work(case: Case, sample: Sample) -> bool:
    """Whether the sample is reading, decoding or resizing an image."""
    if not sample.stack:
        return False
    if name_loading_part(sample.stack) in (READ, DECODE):
        return True
    if any(_RESIZING.search(function) for _, _, function in sample.stack):
        return True
    file, _, function = innermost = sample.stack[-1]
    if "PIL" in file and any(name.endswith("convert") for _, _, name in sample.stack[-3:]):
        return True
    return function.endswith("pil_loader") or bool(
        _IMAGE_LINES.search(case.measured.code.source(innermost) or "")
    )


def list_data_folders(case: Case, roots: list[str]) -> list[str]:
    """The folders to copy, as the user would type them. `train` and `val` go by their parent."""
    parents = {os.path.dirname(root) for root in roots}
    if len(parents) == 1 and all(_SPLITS.match(os.path.basename(root)) for root in roots):
        roots = list(parents)
    here = case.report.environment.directory + os.sep
    return [root.removeprefix(here) for root in roots] or ["DATA"]


FIX = Fix("resize-offline", "images resized in advance", "data", detect)
