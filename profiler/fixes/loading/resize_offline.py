"""Images that are decoded at full size, only to be shrunk, every time they are read."""

import os
import shlex
from collections.abc import Iterator

from ... import units
from ...analysis.samples.placement import count_stacks, is_well_seen
from ...changes.edits import NO_EDIT, Copy, Edit
from ...changes.origins import find_paths
from ..common.case import Case
from ..common.effects import Effect, Estimate, chain
from ..common.images import is_image_work, list_data_folders
from ..common.loaders import LoaderUse
from ..common.overlap import describe_waits, lighten, measure_blocked_share
from ..fix import Allowance, Change, Fix
from ..prediction import is_worthwhile

# A trial times a few images, in a tight loop with warm caches.
_TRIAL_ERROR = 1.4
# Stored any nearer their final size, images would gain less than they lose by being encoded again.
_MOST_KEPT = 0.8


def detect(case: Case) -> Iterator[Change]:
    loaders = [loader for loader in case.loaders if loader.trial and loader.dataset.resize]
    savings = [change for loader in loaders if (change := _shrink(case, loader))]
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
    yield Change(
        title="The same images are resized in every epoch",
        place=next(iter(made), None) or case.hottest_frame(loaders[0].samples) or loaders[0].place,
        evidence=f"{describe_waits(case, loaders)} An image of {trial.megapixels:.2g} "
        f"megapixels takes {units.duration(trial.original_seconds)} to decode and resize; stored "
        f"at {trial.size} pixels, it took {units.duration(trial.prepared_seconds)}.",
        action=f"Resize the images once, to {trial.size} pixels, and train on the copy.",
        snippet=_write_commands(case, roots, trial.size, trial.keep_aspect),
        trade_off=trade_off,
        allows=frozenset({Allowance.PIXELS}),
        params={
            "size": trial.size,
            "keep_aspect": trial.keep_aspect,
            "lossless": False,
            "roots": roots,
        },
        effect=chain(savings),
        edit=_read_copies(case, roots, trial.size, trial.keep_aspect),
    )


def _shrink(case: Case, loader: LoaderUse) -> Effect | None:
    trial = loader.trial
    if trial is None or not 0 < trial.prepared_seconds < _MOST_KEPT * trial.original_seconds:
        return None
    share, error = _measure_image_share(case, loader)
    # Waiting for storage may be for each file rather than for each byte.
    computing = min(share, 1 - (measure_blocked_share(case, loader) or 0.0))
    kept = trial.prepared_seconds / trial.original_seconds
    return lighten(
        loader,
        Estimate(
            likely=1 - computing * (1 - kept),
            worst=1 - max(0.0, computing - error) * max(0.0, 1 - kept * _TRIAL_ERROR),
            best=1 - min(1.0, share + error) * (1 - kept / _TRIAL_ERROR),
        ),
    )


def _measure_image_share(case: Case, loader: LoaderUse) -> tuple[float, float]:
    """The share of the loader's work that the trial stands for, and how far off that may be."""
    sampled = sum(sample.seconds for sample in loader.samples)
    if sampled and is_well_seen(loader.samples):
        share = sum(s.seconds for s in loader.samples if is_image_work(case, s)) / sampled
        return share, count_stacks(loader.samples) ** -0.5  # two standard errors, at most
    # Too little of it fell in the window, so set the trial's time against the clock's.
    settings, trial = loader.settings, loader.trial
    if trial is None or settings.workers or not settings.batch_size:
        return 0.0, 0.0
    images = int(case.measured.timeline.batches.sum()) * settings.batch_size
    if not loader.is_training:
        images = round(case.recurrence("validation").times * (settings.samples or 0))
    waited = case.costs.get(loader.wait, 0.0)
    return min(0.9, images * trial.original_seconds / waited) if waited else 0.0, 0.2


def _find_root(loader: LoaderUse) -> str | None:
    files = loader.dataset.files
    return loader.dataset.root or (os.path.commonpath(files) if len(set(files)) > 1 else None)


def _write_commands(case: Case, roots: list[str], size: int, keep_aspect: bool) -> str:
    flags = f"--size {size}{' --keep-aspect' if keep_aspect else ''}"
    lines = []
    for folder in list_data_folders(case, roots):
        copy = shlex.quote(f"{os.path.basename(folder)}-{size}")
        lines.append(f"trainprof prepare {shlex.quote(folder)} {flags} -o {copy}")
        lines.append(f"# Then read from {copy} instead. The transforms can stay as they are.")
    return "\n".join(lines)


def _read_copies(case: Case, roots: list[str], size: int, keep_aspect: bool) -> Edit:
    """Change the argument or the literal that names the images' folder, or the one above it."""
    folders = [os.path.join(case.project.directory, x) for x in list_data_folders(case, roots)]
    edits = []
    for folder in folders if roots else ():
        copy = f"{os.path.basename(folder)}-{size}"
        copies = Edit(
            copies=(Copy(os.path.relpath(folder, case.project.directory), copy, size, keep_aspect),)
        )
        origins = find_paths(case.project, {folder, *roots}.__contains__)
        paths = [os.path.join(case.project.directory, os.path.expanduser(x.value)) for x in origins]
        moves = [
            origin.set(os.path.normpath(os.path.join(copy, inside)))
            for origin, path in zip(origins, paths, strict=True)
            if not (inside := os.path.relpath(path, folder)).startswith("..")
        ]
        edits.append(sum(moves, copies) if moves else copies)
    return sum(edits, NO_EDIT) if all(edits) else Edit(copies=sum((x.copies for x in edits), ()))


FIX = Fix("resize-offline", "images resized in advance", "data", detect)
