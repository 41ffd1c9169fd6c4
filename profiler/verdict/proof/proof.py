"""Says whether a change trains the same, from the trials with and without it."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...fixes.fix import Allowance
from ...units import count
from .outputs import Leeway, compare_outputs, have_other_weights
from .training import GROWTH, Match, count_shared_updates, match_trainings
from .trial_record import Difference, Learning, TrialRecord

_NOTABLE_DRIFT = 0.01  # If a change of this size could hide in the drift, the user is told.


class Proof(NamedTuple):
    learning: Learning
    has_same_cuts: bool
    has_rerun: bool  # The unchanged command ran twice that far, so what varies by itself is known.


def prove(
    before: Sequence[TrialRecord],
    after: Sequence[TrialRecord],
    allows: Collection[Allowance] = (),
    own_numbers: Collection[float] = (),
    keep_text: bool = False,
) -> Proof:
    """Compare the two trials whose cuts agree best. `own_numbers` are those the change sets."""

    def rank_pair(pair: tuple[TrialRecord, TrialRecord]) -> tuple[bool, int]:
        old, new = pair
        return old.cuts == new.cuts, count_shared_updates(old.trainings[0], new.trainings[0])

    old, new = max(((a, b) for b in after[::-1] for a in before[::-1]), key=rank_pair)
    reruns = [x for x in before if x is not old and len(x.trainings) == len(old.trainings)]
    matches = [
        match_trainings(ours, theirs, [each.trainings[number] for each in reruns], allows)
        for number, (ours, theirs) in enumerate(zip(old.trainings, new.trainings, strict=False))
    ]
    first_found = next((each.differences for each in matches if each.differences), [])
    differences = [*_compare_lengths(before, new), *first_found]
    has_same_cuts, has_rerun = old.cuts == new.cuts, bool(reruns)
    drift = max(each.drift for each in matches)
    if has_same_cuts and not differences:
        leeway = Leeway(allows, drift, own_numbers, keep_text)
        alike = [[x for x in side if x.cuts == old.cuts] for side in (before, after)]
        has_rerun = len(alike[0]) > 1
        weights = [[x for each in side.trainings for x in each.weights] for side in (old, new)]
        if all(weights) and have_other_weights(weights[0], weights[1], leeway):
            differences.append(Difference("weights", None, "The weights at the end differ."))
        if old.reached_end:  # A run that was ended has not written all that it would have.
            differences += compare_outputs(alike[0], alike[1], leeway)
    reached_end = has_same_cuts and old.reached_end and new.reached_end
    is_exact = reached_end and not drift
    learning = Learning(
        "changed" if differences else "identical" if is_exact else "no-difference-seen",
        matches[0].updates,
        differences[0].detail if differences else _explain_doubt(matches, drift, reached_end),
        reached_end,
        differences,
        old.trainings[0].iterations if old.reached_end else None,
    )
    return Proof(learning, has_same_cuts, has_rerun)


def _compare_lengths(before: Sequence[TrialRecord], new: TrialRecord) -> list[Difference]:
    """Lengths count only if the unchanged job's is fixed, and not set by a time limit."""

    def measure(record: TrialRecord) -> int:
        return sum(each.iterations for each in record.trainings if not each.rank)

    ranks = [len({x.rank for x in each.trainings}) for each in (before[-1], new)]
    if ranks[0] != ranks[1]:
        return [Difference("length", None, f"It has {count(ranks[1], 'rank')}, not {ranks[0]}.")]
    lengths = {measure(each) for each in before if each.reached_end}
    if len(lengths) != 1 or not new.reached_end or measure(new) in lengths:
        return []
    detail = f"The job has {count(measure(new), 'iteration')}, not {lengths.pop():,}."
    return [Difference("length", None, detail)]


def _explain_doubt(matches: list[Match], drift: float, reached_end: bool) -> str | None:
    if not reached_end:
        return "The job's end was not reached, so its later part and its files were not compared."
    if math.isinf(drift):
        return (
            "The numbers change, as the trade-off says, so the losses were compared by their means."
        )
    if not drift:
        return None
    is_unsteady = any(each.is_unsteady for each in matches)
    cause = "The script differs from itself" if is_unsteady else "Rounding differs"
    if GROWTH * drift < _NOTABLE_DRIFT:
        return f"{cause} in the last digits."
    return f"{cause}, which moved a loss by up to {drift:.2%}. A smaller change could hide in that."
