"""Compares what two trials printed, logged and saved."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...fixes.fix import Allowance
from ...inside.hiding.known import MASK, is_known, is_number
from ...units import count
from .training import GROWTH, ROUNDING
from .trial_record import Difference, Output, TrialRecord

Figures = list[tuple[float, float]]

_LEAST_DRIFT_TOLERANCE = 0.01  # Once rounding differs, a score may move by a whole sample.
_RARER_WORK = {Allowance.VALIDATION, Allowance.CHECKPOINT, Allowance.LOGGING}
_PICTURE = re.compile(r"\.(png|jpe?g|gif|pdf|svg|html)$", re.IGNORECASE)
_METRICS = """acc top auc f1 score error err best mean total grad norm learning rate perplexity ppl
    precision recall map reward return iter iteration samples result final"""


@dataclass(frozen=True)
class Leeway:
    """How far two trials' outputs may differ."""

    allows: Collection[Allowance]
    drift: float  # of their losses
    own_numbers: Collection[float]  # that the change sets, and that the script may print or save
    keep_text: bool

    @property
    def tolerance(self) -> float:
        return max(_LEAST_DRIFT_TOLERANCE, GROWTH * self.drift) if self.drift else ROUNDING

    @property
    def is_rarer(self) -> bool:
        """Whether the change may validate, save or log less often."""
        return not _RARER_WORK.isdisjoint(self.allows)


def have_other_weights(
    old: Sequence[list[float]], new: Sequence[list[float]], leeway: Leeway
) -> bool:
    """With drift the median tensor decides: Adam can turn mere rounding into a full step."""
    if list(map(len, old)) != list(map(len, new)):
        return True
    gaps = [
        math.dist(a, b) / (math.hypot(*a) or 1.0)
        for a, b in (np.nan_to_num(pair, posinf=0, neginf=0) for pair in zip(old, new, strict=True))
    ]
    return bool(gaps) and (np.median(gaps) if leeway.drift else max(gaps)) > leeway.tolerance


def compare_outputs(
    before: Sequence[TrialRecord], after: Sequence[TrialRecord], leeway: Leeway
) -> Iterator[Difference]:
    """All trials have the same cuts. What differs within one side is noise, and is ignored."""
    old, new = before[-1], after[-1]
    saves = [sum(len(each.saves) for each in side.trainings) for side in (old, new)]
    fewest = min(sum(len(each.saves) for each in side.trainings) for side in before)
    if saves[1] < fewest and Allowance.CHECKPOINT not in leeway.allows:
        detail = f"It saves {count(saves[1], 'time')} in the rehearsal, not {saves[0]}."
        yield Difference("saves", None, detail)
    names = [name for name in old.outputs if all(name in each.outputs for each in before)]
    kinds = [Counter(map(_mask_numbers, side.outputs)) for side in (old, new)]
    for name in names:
        if name in new.outputs:
            ours, theirs = (
                [x.outputs[name] for x in y if name in x.outputs] for y in (before, after)
            )
            yield from _compare_output(
                name, ours, theirs, leeway, _may_be_newer(old, new, name, leeway)
            )
        elif not _may_be_missing(name, kinds[1][_mask_numbers(name)] > 0, leeway):
            yield Difference("files", None, f"{name} is not left behind.")
    for kind in dict.fromkeys(map(_mask_numbers, names)):
        if kinds[1][kind] > kinds[0][kind]:
            detail = f"It leaves {kinds[1][kind]} files like {kind}, not {kinds[0][kind]}."
            yield Difference("files", None, detail)


def _mask_numbers(name: str) -> str:
    return re.sub(r"\d+", "N", name)


def _may_be_missing(name: str, has_similar: bool, leeway: Leeway) -> bool:
    if _PICTURE.search(name) and Allowance.PLOTTING in leeway.allows:
        return True
    return has_similar and leeway.is_rarer


def _may_be_newer(old: TrialRecord, new: TrialRecord, name: str, leeway: Leeway) -> bool:
    """With a save at the end, the latest checkpoint has the last weights. The best may not."""
    first, second = old.trainings[0], new.trainings[0]
    if Allowance.CHECKPOINT not in leeway.allows or not second.weights or not first.saves:
        return False
    is_kept_up = first.iterations - first.saves[-1] <= np.diff(first.saves, prepend=0).max()
    saved = {tuple(each) for each in new.outputs[name].tensors.values()}
    return bool(is_kept_up) and all(tuple(each) in saved for each in second.weights)


def _compare_output(
    name: str, before: list[Output], after: list[Output], leeway: Leeway, may_be_newer: bool
) -> Iterator[Difference]:
    old, new = before[-1], after[-1]
    has_other_scores = leeway.is_rarer or Allowance.SCORES in leeway.allows
    if _PICTURE.search(name) and (leeway.allows or leeway.drift):
        return
    if old.digest and old.digest != new.digest and not leeway.drift:
        if all(len({each.digest for each in side}) == 1 for side in (before, after)):
            yield Difference("files", None, f"{name} has other contents.")
        return
    # Beside the weights, a checkpoint holds counts and scores of the work that is now rarer.
    keys = [
        key
        for key, values in old.tensors.items()
        if all(key in each.tensors for each in before) and (len(values) > 1 or not has_other_scores)
    ]
    steady = [
        x for x in keys if leeway.drift or all(each.tensors[x] == old.tensors[x] for each in before)
    ]
    if missing := [key for key in keys if key not in new.tensors]:
        yield Difference("files", None, f"{name} lacks {len(missing)} of its {len(keys)} tensors.")
    elif not may_be_newer and have_other_weights(
        [old.tensors[key] for key in steady], [new.tensors[key] for key in steady], leeway
    ):
        yield Difference("files", None, f"{name} holds other weights.")
    elif not (old.tensors and leeway.is_rarer) and Allowance.SCORES not in leeway.allows:
        labels = {key[-1] for key in new.figures}
        for key, figures in old.figures.items():
            if all(_is_steady(key, side) for side in (before, after)):
                other = new.figures.get(key, figures if key[-1] and key[-1] in labels else [])
                if fault := _compare_figures(figures, other, leeway):
                    label = _show_label(key[-1], leeway.keep_text)
                    yield Difference("figures", None, f"In {name}, {label} {fault}.")
                    return


def _is_steady(key: tuple[str, ...], outputs: list[Output]) -> bool:
    """Whether all the outputs agree on these figures. Ranks may print them in any order."""
    return len({repr(sorted(each.figures.get(key, []))) for each in outputs}) == 1


def _compare_figures(old: Figures, new: Figures, leeway: Leeway) -> str | None:
    def is_near(value: float, low: float, high: float, unit: float) -> bool:
        size = max(abs(low), abs(high))
        # Without drift, a last digit that is a large part of the figure will hardly flip.
        slack = 1.001 * (unit if leeway.drift else min(unit, size / 100)) + leeway.tolerance * size
        return low - slack <= value <= high + slack or repr(value) == repr(low)

    values = [value for value, _ in old]
    is_setting = len({*values}) == 1 and new and all(x in leeway.own_numbers for x, _ in new)
    if is_setting or (len(new) == len(old) and repr(sorted(old)) == repr(sorted(new))):
        return None
    if leeway.is_rarer and len(old) > 1:
        # A mean over a longer interval lies among the old ones. The last one may be an added one.
        low, high = min(values), max(values)
        for number, (value, unit) in enumerate(new, 1):
            reach = high - low if number == len(new) else 0
            if not is_near(value, low - reach, high + reach, unit):
                return f"is {_show(value)}, where it ran from {_show(low)} to {_show(high)}"
        return None
    if len(new) < len(old):
        is_gone = leeway.is_rarer and not new
        return None if is_gone else f"comes {count(len(new), 'time')}, not {len(old)}"
    if len(new) > len(old):
        return None
    for (value, unit), (other, _) in zip(old, new, strict=True):
        if not is_near(other, value, value, unit):
            return f"is {_show(other)}, not {_show(value)}"
    return None


def _show(value: float) -> str:
    return f"{value:g}" if not math.isfinite(value) or is_number(f"{value:.3f}") else MASK


def _show_label(label: str, keep_text: bool) -> str:
    """A script may print anything, so only words that are known to be harmless are quoted."""
    words = re.findall(r"[^\W\d_]+", label.lower())
    is_plain = all(is_known(word) or word in _METRICS.split() for word in words)
    is_short = not re.search(r"\d{4}", label)
    return f"`{label}`" if words and (keep_text or (is_plain and is_short)) else "a figure"
