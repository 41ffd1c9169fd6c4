"""Turns effects into a speed-up of the training loop, with its range."""

import math

from ..analysis.noise import measure_noise
from ..analysis.schema import Ratio
from .common.case import Case
from .common.device_trace import WhatIf, device_busy_share, replay
from .common.effects import Effect, Outlook, chain

_LEAST_SPEEDUP = 1.04  # Less is not worth an edit, and is lost in the noise.
_SIDE_EFFECTS = 1.02  # A fix changes more than it aims at, such as what the caches hold.
_LEAST_KEPT = 0.01  # of the run. Even if a fix removed a whole phase, something would be left.
# However steady one run is, the phases of identical runs differ by this share.
_LEAST_NOISE = 0.25
_MOST_NOISE = 1.0


def predict(case: Case, effects: list[Effect]) -> Ratio:
    """The range covers the effects' own uncertainty, and how far the rest of the run may drift."""
    # Changes to a GPU's step overlap in ways that only one replay of them all can tell.
    names = [name for each in effects if isinstance(each, WhatIf) for name in each.names]
    what_if = replay(case, *names) if names else None
    others = [each for each in effects if not isinstance(each, WhatIf)]
    effect = chain([what_if, *others] if what_if else others)
    # A replay's range includes the noise already.
    noise, side_effects = (_estimate_drift(case), _SIDE_EFFECTS) if others else (0.0, 1.0)

    def speedup(outlook: Outlook, drift: float) -> float:
        kept = max(_LEAST_KEPT, sum(effect(case.costs, outlook).values()) / case.seconds)
        return float(1 + (1 / kept - 1) * (drift if kept < 1 else 1))

    value = speedup("likely", 1.0)
    low = speedup("worst", 1 / (1 + noise)) / side_effects
    high = speedup("best", 1 + noise) * side_effects
    floor = min(device_busy_share(case), what_if.least_share if what_if else 1.0)
    ceiling = 1 / max(_LEAST_KEPT, floor)
    return Ratio(*(min(ceiling, each) for each in (value, min(low, value), max(high, value))))


def is_worthwhile(case: Case, effect: Effect, least: float = _LEAST_SPEEDUP) -> bool:
    return predict(case, [effect]).value >= least


def _estimate_drift(case: Case) -> float:
    """By what share compute may be faster or slower in another run."""
    noise = measure_noise(case.phase_seconds("compute")[case.analysis.costs.is_undisturbed])
    return min(_MOST_NOISE, math.hypot(noise.margin, _LEAST_NOISE)) if noise else _MOST_NOISE / 2
