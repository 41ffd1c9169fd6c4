"""One change's runs so far, and what they show."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ...changes.edits import NO_EDIT
from ...changes.patches import is_sound
from ..comparison.statistics import ENOUGH_RUNS, LEAST_EFFECT, judge_speedup
from .judging import Gain, has_shortened, judge_phases, judge_total
from .learning import check_learning
from .measurement import COMPUTE, Measurement
from .records import Learning, Outcome
from .variants import BASELINE, Variant, combine

# Two runs cannot show their own spread, so a verdict by the wall clock then needs room to spare.
_ROOM_TO_SPARE = 1.15
# With no evidence behind it, a change must gain this much to be worth an edit.
_LEAST_EXPERIMENT = 1.05


@dataclass(eq=False)
class Candidate:
    change: Variant
    base: Variant = BASELINE  # what it is added to, and set against
    is_final: bool = False  # It is what `tune` will claim, so only the wall clock counts.
    runs: list[Measurement] = field(default_factory=list)
    baseline: list[Measurement] = field(default_factory=list)  # those run in turn with its own
    outcome: Outcome | None = None
    reason: str | None = None

    @cached_property
    def whole(self) -> Variant:
        """What runs."""
        return self.change if self.base is BASELINE else combine([self.base, self.change])

    @property
    def gain(self) -> Gain | None:
        if not self.runs or not self.baseline:
            return None
        judge = judge_total if self.is_final else judge_phases
        return judge(self.baseline, self.runs, self.change.postpones)

    @property
    def speedup(self) -> float:
        return gain.speedup.value if (gain := self.gain) else 1.0

    @property
    def least_speedup(self) -> float:
        return _LEAST_EXPERIMENT if self.change.is_experiment else 1 + LEAST_EFFECT

    @property
    def idle_members(self) -> list[Variant]:
        """Those whose own phase is as long as it was, so that they may owe the win to others."""
        known = [each for each in self.change.members if each.phase not in (None, COMPUTE)]
        return [x for x in known if not has_shortened(self.baseline, self.runs, x.phase or "")]

    @property
    def learning(self) -> Learning | None:
        return check_learning(self.baseline, self.runs) if self.runs and self.baseline else None

    @property
    def has_changed_losses(self) -> bool:
        return (learning := self.learning) is not None and learning.verdict == "changed"

    def close(self, outcome: Outcome, reason: str | None = None) -> None:
        self.outcome, self.reason = outcome, reason

    def review(self, keep_changed: bool, is_last_chance: bool) -> None:
        """Close it if its runs are enough, or are all that it will get."""
        if (gain := self.gain) is None:
            return
        verdict = judge_speedup(gain.speedup)
        is_repeated = len(self.runs) > 1
        # A change that is still behind after a second run is not worth a third.
        hope = gain.speedup.value if is_repeated else gain.speedup.high
        is_plain = gain.speedup.low > _ROOM_TO_SPARE  # Fresh runs will confirm it anyway.
        is_sure = gain.moved or len(self.runs) >= ENOUGH_RUNS or is_plain
        if verdict == "slower":
            self.close("slower")
        elif verdict == "same" or hope < self.least_speedup:
            self.close("no-gain")
        elif self.has_changed_losses and not keep_changed and (is_repeated or is_last_chance):
            learning = self.learning
            self.close("changed-losses", learning.detail if learning else None)
        elif (verdict == "faster" and is_sure and (is_repeated or is_last_chance)) or (
            is_plain and not self.has_changed_losses
        ):
            self.close("kept")

    def is_rival_of(self, other: "Candidate") -> bool:
        """Whether the two set the same thing, so that only one can apply."""
        set_workers = all(x.runs[0].workers != x.baseline[0].workers for x in (self, other))
        clashes = not is_sound(self.change.edit + other.change.edit)
        return set_workers or clashes or bool(self.change.flags & other.change.flags)


def list_heirs(candidate: Candidate) -> list[Variant]:
    """What is to be tried in its place. No change is to fail, or to win, by another's doing."""
    change, outcome, members = candidate.change, candidate.outcome, candidate.change.members
    if outcome == "failed" and change.fallback:
        action = f"{change.action} Its edit is not offered: {candidate.reason}"
        return [replace(change, edit=NO_EDIT, tweaks=change.fallback, fallback={}, action=action)]
    if outcome == "kept" and (idle := candidate.idle_members):
        busy = [each for each in members if each not in idle]
        return [combine(busy), *idle] if busy else idle
    is_harmful = outcome in ("failed", "slower", "changed-losses")
    if members and (is_harmful or (outcome == "no-gain" and not change.is_experiment)):
        return [combine(members[: len(members) // 2]), combine(members[len(members) // 2 :])]
    return []
