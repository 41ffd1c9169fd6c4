"""Compares two trainings, update by update.

Rounding starts in the last digits and grows by little from one update to the next. Any other change
shows at once, in the loss or in the gradients.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...fixes.fix import Allowance
from .trial_record import Difference, TensorSummary, Training, Update

Series = NDArray[np.float64]

# The most by which rounding moves a loss in one update: in 32 bits, in a GPU's TF32, and in 16.
ROUNDING, _GPU_ROUNDING, _HALF_ROUNDING = 1e-4, 1e-3, 1e-2
_GRADIENT_FACTOR = 50  # One activation that rounds to the other side of 0 moves them by much more.
GROWTH = 30  # Rounding may widen the largest gap so far by this factor in one update.
# A gap may be this many times what the unchanged script differs from itself by, a few updates on.
_RERUN_FACTOR, _RERUN_LAG_UPDATES = 4, 8
# Where the numbers are known to change, the mean loss of each quarter may move by this share.
_QUARTERS, _MEAN_SHIFT, _STANDARD_ERRORS = 4, 0.1, 4
_PIXEL_SHIFT = 0.05  # Resizing may move images' brightness and contrast by this share.


@dataclass
class Match:
    """How closely two trainings agree."""

    updates: int
    drift: float = 0.0  # the largest relative gap between their losses; inf if not held equal
    is_unsteady: bool = False  # The unchanged script differs from itself.
    differences: list[Difference] = field(default_factory=list)


def count_shared_updates(first: Training, second: Training) -> int:
    """The number of updates before the two were first cut differently."""
    pairs = zip(first.updates, second.updates, strict=False)
    parted = (number for number, (a, b) in enumerate(pairs) if a.iteration != b.iteration)
    return next(parted, min(len(first.updates), len(second.updates)))


def _count_comparable(first: Training, second: Training) -> int:
    """The last update of the shorter one may hold a loss that the other counts as its next."""
    count = count_shared_updates(first, second)
    return count if len(first.updates) == len(second.updates) else count - 1


def match_trainings(
    old: Training, new: Training, reruns: Sequence[Training], allows: Collection[Allowance]
) -> Match:
    count = _count_comparable(old, new)
    match, found = Match(count), dict[int, list[Difference]]()
    pairs = list(zip(old.updates[:count], new.updates, strict=False))

    def note(number: int | None, what: str, how: str = "") -> None:
        if number is not None:
            found.setdefault(number, []).append(_describe(old, number, what, how))

    number = _find_first(not _are_close(_list_rates(a), _list_rates(b)) for a, b in pairs)
    if number is not None and not any(_has_other_rates(old, each) for each in reruns):
        rates = [", ".join(f"{x:.4g}" for x in _list_rates(each)) for each in pairs[number][::-1]]
        note(number, "learning rates", ": {}, not {}".format(*rates))

    losses, gradients = (_measure_gaps(old, new, name, count) for name in ("losses", "gradients"))
    own = np.zeros(count)
    for rerun in reruns:
        own = np.maximum(own, _measure_own_gaps(old, rerun, count))
    gaps = np.maximum(losses, gradients / _GRADIENT_FACTOR)
    match.drift, match.is_unsteady = float(gaps.max(initial=0)), bool(own.any())
    earlier = np.maximum.accumulate(np.append(0, gaps))[:-1]
    most = np.maximum(_choose_rounding(old), np.maximum(GROWTH * earlier, _RERUN_FACTOR * own))
    diverged_at = _find_first(gaps > most)

    has_other_pixels = Allowance.PIXELS in allows and _have_like_images(pairs)
    is_steady_input = not any(_find_other_batch(_pair(old, each), False) for each in reruns)
    batch = _find_other_batch(pairs, has_other_pixels) if is_steady_input else None
    has_fewer_bits = Allowance.PRECISION in allows and (new.has_few_bits or not new.is_on_cpu)
    if diverged_at is not None and (has_other_pixels or has_fewer_bits):
        match.drift, diverged_at = math.inf, _find_shift(old, new, count)
    # Batches of another shape, as with less padding, count only if training differs from there on.
    if batch is not None:
        number, what, has_same_shapes = batch
        is_cause = diverged_at is not None and number <= diverged_at <= number + 2
        if is_cause or (has_same_shapes and (number > 0 or has_other_pixels)):
            note(number, what)
    if diverged_at is not None:
        is_loss = math.isinf(match.drift) or losses[diverged_at] > _choose_rounding(old)
        what = "losses" if is_loss else "gradients"
        values = [_add_up(each, what) for each in pairs[diverged_at][::-1]]
        note(diverged_at, what, ": {:.6g}, not {:.6g}".format(*values))
    match.differences = [each for number in sorted(found) for each in found[number]]
    return match


def _describe(old: Training, number: int, what: str, how: str) -> Difference:
    update = old.updates[number]
    epoch = update.epoch if old.has_epochs else None
    when = f"iteration {update.iteration:,}"
    when = f"epoch {epoch} ({when})" if epoch else when
    detail = f"From {when} the {what} differ{how}."
    return Difference(what, epoch, detail)  # type: ignore[arg-type]


def _find_first(flags: Iterator[bool] | NDArray[np.bool_]) -> int | None:
    return next((number for number, flag in enumerate(flags) if flag), None)


def _pair(first: Training, second: Training) -> list[tuple[Update, Update]]:
    return list(
        zip(first.updates[: count_shared_updates(first, second)], second.updates, strict=False)
    )


def _list_rates(update: Update) -> list[float]:
    return sorted(set(update.rates))


def _has_other_rates(old: Training, rerun: Training) -> bool:
    return not all(_are_close(_list_rates(a), _list_rates(b)) for a, b in _pair(old, rerun))


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    """A side that recorded no values, as in a compiled step, counts as close."""
    if not (first and second) or first == second:
        return True
    return len(first) == len(second) and np.allclose(first, second, ROUNDING, 0, equal_nan=True)


def _choose_rounding(training: Training) -> float:
    if training.has_few_bits:
        return _HALF_ROUNDING
    return ROUNDING if training.is_on_cpu else _GPU_ROUNDING


def _add_up(update: Update, name: str) -> float:
    values = [value for each in getattr(update, name) for value in each]
    return math.hypot(*values) if name == "gradients" else float(sum(values))


def _list_series(training: Training, name: str, count: int) -> Series:
    return np.array([_add_up(each, name) for each in training.updates[:count]])


def _measure_gaps(first: Training, second: Training, name: str, count: int) -> Series:
    """Each update's gap relative to its value, or to the mean so far if the value is near 0."""
    old, new = (_list_series(each, name, count) for each in (first, second))
    if not (old.any() and new.any()) and name == "gradients":
        return np.zeros(count)
    sizes = np.nan_to_num(np.abs(old), posinf=0)
    scale = np.maximum(sizes, 0.1 * np.cumsum(sizes) / np.arange(1, count + 1))
    is_finite = np.isfinite(old) & np.isfinite(new)
    gaps = np.abs(np.where(is_finite, new, 0) - np.where(is_finite, old, 0)) / (scale + 1e-30)
    return np.where(np.isfinite(old) != np.isfinite(new), 1e30, gaps)


def _measure_own_gaps(old: Training, rerun: Training, count: int) -> Series:
    """For each update, the most that the unchanged script has differed from itself by then."""
    shared = _count_comparable(old, rerun)
    losses, gradients = (_measure_gaps(old, rerun, x, shared) for x in ("losses", "gradients"))
    most = np.maximum.accumulate(np.append(0, np.maximum(losses, gradients / _GRADIENT_FACTOR)))
    return most[np.minimum(np.arange(count) + _RERUN_LAG_UPDATES, shared)]


def _find_shift(first: Training, second: Training, count: int) -> int | None:
    """The start of the first quarter whose mean loss moved by more than noise explains."""
    old, new = (_list_series(each, "losses", count) for each in (first, second))
    if (number := _find_first(np.isfinite(old) & ~np.isfinite(new))) is not None:
        return number
    places = np.flatnonzero(np.isfinite(old))
    # Successive differences keep the scatter from batch to batch, and lose any trend.
    scatter = float(np.diff(new[places] - old[places], prepend=0).std()) / math.sqrt(2)
    for block in filter(len, np.array_split(places, _QUARTERS)):
        noise = _STANDARD_ERRORS * scatter / math.sqrt(len(block))
        if abs((new - old)[block].mean()) > max(_MEAN_SHIFT * np.abs(old[places]).mean(), noise):
            return int(block[0])
    return None


def _list_tensors(update: Update) -> list[tuple[int, TensorSummary]]:
    return [each for batch in update.batches for each in enumerate(batch)]


def _find_other_batch(
    pairs: list[tuple[Update, Update]], skips_images: bool
) -> tuple[int, str, bool] | None:
    """The first update whose batches differ, what differs, and whether the shapes still agree."""
    first_reshaped = None
    for number, (old, new) in enumerate(pairs):
        ours, theirs = _list_tensors(old), _list_tensors(new)
        if [x.shape for _, x in ours] != [x.shape for _, x in theirs]:
            first_reshaped = first_reshaped or (number, "batches", False)
            continue
        for (place, a), (_, b) in zip(ours, theirs, strict=True):
            is_near = a.sums == b.sums or np.allclose(a.sums, b.sums, 0, ROUNDING * a.sums[1], True)
            if not (is_near or (skips_images and a.is_image)):
                is_target = place > 0 and (skips_images or ours[0][1].sums == theirs[0][1].sums)
                what = "targets" if is_target else "batches"
                return first_reshaped or (number, what, True)
    return first_reshaped


def _have_like_images(pairs: list[tuple[Update, Update]]) -> bool:
    """Whether there are images that differ, but not in their brightness or contrast."""
    sides = [
        np.array([x.sums for each in side for _, x in _list_tensors(each) if x.is_image])
        for side in zip(*pairs, strict=True)
    ]
    if not sides or not sides[0].size or sides[0].shape != sides[1].shape:
        return False
    old, new = (each.mean(axis=0) for each in sides)
    return (sides[0] != sides[1]).any() and bool(np.allclose(old, new, 0, _PIXEL_SHIFT * old[1]))
