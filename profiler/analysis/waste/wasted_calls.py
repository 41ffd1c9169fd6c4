"""The kinds of waste, and the records of the wasted calls that an audit shows."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...store.facts import AuditSite, AuditStep
from ..samples.lines import Frame
from ..timeline.labels import Label

Repeat = Literal[
    "run",  # the same result in every turn
    "growth",  # done on the whole of an input that only grows
    "turn",  # done twice in one turn
    "rows",  # done for equal rows of one batch
    "sample",  # the same result whenever the same sample comes
]
Unused = Literal[
    "part",  # only a part of the result is read
    "unread",
    "reduced",  # a large result that is only summed
    "copied",  # made only to be copied
    "sampled",  # a large array, of which a function returns a small part
    "decoded",  # loaded much larger than the sample that it becomes
]


class WastedCall(NamedTuple):
    """One call that is wasted, wholly or in part."""

    kind: Repeat | Unused
    site: AuditSite
    start_ns: int
    end_ns: int
    net_ns: int
    has_gradient: bool
    bytes: int
    shape: list[int] = []
    needed: float = 0.0  # the share of its result that is needed; for `growth`, of its input
    reader: Frame | None = None
    calls: int = 0  # of its site, in all turns

    @classmethod
    def of(
        cls, kind: Repeat | Unused, site: AuditSite, step: AuditStep, calls: int, needed: float = 0
    ) -> "WastedCall":
        times = step.start_ns, step.end_ns, step.net_ns
        return cls(
            kind, site, *times, step.has_gradient, step.bytes, step.shape, needed, None, calls
        )


@dataclass
class Waste:
    """The pieces of one kind in one function."""

    kind: Repeat | Unused
    label: Label  # a phase, or the wait for a loader
    is_in_loader: bool
    turns: int  # that were audited
    shares: dict[Frame, float] = field(default_factory=dict)  # of the label's work, by line
    saving: float = 0.0  # the share of the label's work that is not needed
    pieces: list[WastedCall] = field(default_factory=list)

    @property
    def share(self) -> float:
        return min(1.0, sum(self.shares.values()))

    @property
    def main(self) -> WastedCall:
        place = max(self.shares, key=self.shares.__getitem__)
        return max((x for x in self.pieces if x.site.place == place), key=lambda x: x.net_ns)
