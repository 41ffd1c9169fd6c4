"""Sets what two trials printed, logged and saved side by side."""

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
from .trial_record import Conduct, Difference, Output

Figures = list[tuple[float, float]]

_LEAST_DRIFTED = 0.01  # Once training has rounded otherwise, a score may move by a sample.
_FEWER_FIGURES = {Allowance.VALIDATION, Allowance.CHECKPOINT, Allowance.LOGGING}
_PICTURE = re.compile(r"\.(png|jpe?g|gif|pdf|svg|html)$", re.IGNORECASE)
_METRICS = """acc top auc f1 score error err best mean total grad norm learning rate perplexity ppl
    precision recall map reward return iter iteration samples result final"""


@dataclass(frozen=True)
class Terms:
    """How alike two trials' outputs must be."""

    allows: Collection[Allowance]
    drift: float  # of their losses
    own_numbers: Collection[float]  # that the change sets, and that the script may print or save
    keep_text: bool

    @property
    def tolerance(self) -> float:
        return max(_LEAST_DRIFTED, GROWTH * self.drift) if self.drift else ROUNDING


def have_other_weights(
    old: Sequence[list[float]], new: Sequence[list[float]], terms: Terms
) -> bool:
    """Adam turns a gradient that is only rounding into a full step, so then most tensors decide."""
    if list(map(len, old)) != list(map(len, new)):
        return True
    gaps = [
        math.dist(a, b) / (math.hypot(*a) or 1.0)
        for a, b in (np.nan_to_num(pair, posinf=0, neginf=0) for pair in zip(old, new, strict=True))
    ]
    return bool(gaps) and (np.median(gaps) if terms.drift else max(gaps)) > terms.tolerance


def compare_outputs(
    before: Sequence[Conduct], after: Sequence[Conduct], terms: Terms
) -> Iterator[Difference]:
    """Each side's trials have the same cuts. What differs among them varies by itself."""
    old, new = before[-1], after[-1]
    saves = [sum(len(each.saves) for each in side.trainings) for side in (old, new)]
    fewest = min(sum(len(each.saves) for each in side.trainings) for side in before)
    if saves[1] < fewest and Allowance.CHECKPOINT not in terms.allows:
        detail = f"It saves {count(saves[1], 'time')} in the rehearsal, not {saves[0]}."
        yield Difference("saves", None, detail)
    names = [name for name in old.outputs if all(name in each.outputs for each in before)]
    kinds = [Counter(map(_name_series, side.outputs)) for side in (old, new)]
    for name in names:
        if name in new.outputs:
            ours, theirs = (
                [x.outputs[name] for x in y if name in x.outputs] for y in (before, after)
            )
            yield from _compare_output(
                name, ours, theirs, terms, _may_be_newer(old, new, name, terms)
            )
        elif not _may_be_missing(name, kinds[1][_name_series(name)] > 0, terms):
            yield Difference("files", None, f"{name} is not left behind.")
    for kind in dict.fromkeys(map(_name_series, names)):
        if kinds[1][kind] > kinds[0][kind]:
            detail = f"It leaves {kinds[1][kind]} files like {kind}, not {kinds[0][kind]}."
            yield Difference("files", None, detail)


def _name_series(name: str) -> str:
    return re.sub(r"\d+", "N", name)


def _may_be_missing(name: str, has_sibling: bool, terms: Terms) -> bool:
    if _PICTURE.search(name) and Allowance.PLOTTING in terms.allows:
        return True
    return has_sibling and not _FEWER_FIGURES.isdisjoint(terms.allows)


def _may_be_newer(old: Conduct, new: Conduct, name: str, terms: Terms) -> bool:
    """With a save at the end, the latest checkpoint has the last weights. The best may not."""
    first, second = old.trainings[0], new.trainings[0]
    if Allowance.CHECKPOINT not in terms.allows or not second.weights or not first.saves:
        return False
    is_kept_up = first.iterations - first.saves[-1] <= np.diff(first.saves, prepend=0).max()
    saved = {tuple(each) for each in new.outputs[name].tensors.values()}
    return bool(is_kept_up) and all(tuple(each) in saved for each in second.weights)


def _compare_output(
    name: str, before: list[Output], after: list[Output], terms: Terms, may_be_newer: bool
) -> Iterator[Difference]:
    old, new = before[-1], after[-1]
    is_rarer = not _FEWER_FIGURES.isdisjoint(terms.allows)
    has_other_scores = is_rarer or Allowance.SCORES in terms.allows
    if _PICTURE.search(name) and (terms.allows or terms.drift):
        return
    if old.digest and old.digest != new.digest and not terms.drift:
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
        x for x in keys if terms.drift or all(each.tensors[x] == old.tensors[x] for each in before)
    ]
    if missing := [key for key in keys if key not in new.tensors]:
        yield Difference("files", None, f"{name} lacks {len(missing)} of its {len(keys)} tensors.")
    elif not may_be_newer and have_other_weights(
        [old.tensors[key] for key in steady], [new.tensors[key] for key in steady], terms
    ):
        yield Difference("files", None, f"{name} holds other weights.")
    elif not (old.tensors and is_rarer) and Allowance.SCORES not in terms.allows:
        labels = {key[-1] for key in new.figures}
        for key, figures in old.figures.items():
            if all(_is_steady(key, side) for side in (before, after)):
                other = new.figures.get(key, figures if key[-1] and key[-1] in labels else [])
                if fault := _compare_figures(figures, other, terms, is_rarer):
                    label = _show_label(key[-1], terms.keep_text)
                    yield Difference("figures", None, f"In {name}, {label} {fault}.")
                    return


def _is_steady(key: tuple[str, ...], outputs: list[Output]) -> bool:
    """Ranks print in any order."""
    return len({repr(sorted(each.figures.get(key, []))) for each in outputs}) == 1


def _compare_figures(old: Figures, new: Figures, terms: Terms, is_rarer: bool) -> str | None:
    def is_near(value: float, low: float, high: float, unit: float) -> bool:
        size = max(abs(low), abs(high))
        # Without drift, a last digit that is a large part of the figure will hardly flip.
        slack = 1.001 * (unit if terms.drift else min(unit, size / 100)) + terms.tolerance * size
        return low - slack <= value <= high + slack or repr(value) == repr(low)

    values = [value for value, _ in old]
    is_setting = len({*values}) == 1 and new and all(x in terms.own_numbers for x, _ in new)
    if is_setting or (len(new) == len(old) and repr(sorted(old)) == repr(sorted(new))):
        return None
    if is_rarer and len(old) > 1:
        # A mean over a longer interval lies among the old ones. The last one may be an added one.
        low, high = min(values), max(values)
        for number, (value, unit) in enumerate(new, 1):
            reach = (high - low) * (number == len(new))
            if not is_near(value, low - reach, high + reach, unit):
                return f"is {_show(value)}, where it ran from {_show(low)} to {_show(high)}"
        return None
    if len(new) < len(old):
        is_gone = is_rarer and not new
        return None if is_gone else f"comes {count(len(new), 'time')}, not {len(old)}"
    for (value, unit), (other, _) in zip(old, new if len(new) == len(old) else (), strict=False):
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
