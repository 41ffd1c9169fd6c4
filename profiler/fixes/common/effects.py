"""What a fix does to a run's costs. Effects apply in turn, so no second is saved twice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import Label

K = TypeVar("K")
Costs = Mapping[Label, float]  # seconds over the whole run
Outlook = Literal["likely", "worst", "best"]
Effect = Callable[[Costs, Outlook], Costs]

FORWARD = Label("compute", "forward")
BACKWARD = Label("compute", "backward")


class Estimate(NamedTuple):
    """A quantity as it is likely to be, and as it would be for the least and the most gain."""

    likely: float
    worst: float
    best: float

    @classmethod
    def exactly(cls, value: float) -> "Estimate":
        return cls(value, value, value)

    def at(self, outlook: Outlook) -> float:
        return self[self._fields.index(outlook)]

    def map(self, function: Callable[[float], float]) -> "Estimate":
        return Estimate(*map(function, self))


def keep_share(shares: Mapping[Label, Estimate] | Mapping[str, Estimate]) -> Effect:
    """Leave only this share of each label's time, or of each whole phase's if named by a string."""
    table: Mapping[Any, Estimate] = shares

    def effect(costs: Costs, outlook: Outlook) -> Costs:
        def kept(label: Label) -> float:
            share = table.get(label) or table.get(label.phase)
            return 1.0 if share is None else max(0.0, share.at(outlook))

        return {label: seconds * kept(label) for label, seconds in costs.items()}

    return effect


def save_seconds(costs: Costs, seconds: Mapping[Label, Estimate]) -> Effect:
    """Save these seconds of today's costs, or the same share of whatever other fixes leave."""
    labels = (label for label in seconds if costs.get(label))
    return keep_share({x: Estimate(*(1 - each / costs[x] for each in seconds[x])) for x in labels})


def chain(effects: list[Effect]) -> Effect:
    def effect(costs: Costs, outlook: Outlook) -> Costs:
        for each in effects:
            costs = each(costs, outlook)
        return costs

    return effect


def sum_phase(costs: Costs, phase: str) -> float:
    return sum(seconds for label, seconds in costs.items() if label.phase == phase)


def sum_seconds(samples: Iterable[Sample]) -> float:
    return sum(sample.seconds for sample in samples)


def sum_by_key(rows: Iterable[tuple[K, float]]) -> dict[K, float]:
    """The sum of each key's values, the largest first."""
    sums: dict[K, float] = defaultdict(float)
    for key, value in rows:
        sums[key] += value
    return dict(sorted(sums.items(), key=lambda row: -row[1]))
