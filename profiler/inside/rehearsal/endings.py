"""Counts what a loop had left when it ended: for meaningless metrics, the budget, or an error."""

from __future__ import annotations

from .level import Level
from .nest import Nest
from .progress import Progress


def make_up_for_early_stop(progress: Progress, nest: Nest, level: Level) -> None:
    """A rehearsal's metrics mean nothing, so a stop for their sake is not the job's end."""
    turn, inner = level.turn, level.inner
    if progress.first_cut_epoch is None or turn is None or level.has_met_limit(turn.values):
        return
    if inner is None:  # Only a loop over steps can stop so, and only where it validates.
        if nest.levels[1].count or not level.is_at_period():
            return
    elif level.count < 2 and inner.turn and inner.has_met_limit(inner.turn.values):
        return
    left, is_exact = level.count_turns_left(turn, by_loader=False) or (0, False)
    if left:
        progress.count(level.note_skip(left, turn))
        progress.note("unseen", reason="stopped" if is_exact else "stopped-open", turns=left)


def note_rest(nest: Nest, ended: int, is_under_way: bool) -> None:
    """As far as it is known. The first `ended` levels have just begun a pass."""
    for number, level in list(enumerate(nest.levels))[ended:]:
        if level.turn is not None and level.turns:
            left, _ = level.count_turns_left(level.turn, by_loader=True) or (0, False)
            if turns := left + (number == ended and not is_under_way):
                level.note_skip(turns, level.turn, is_rest=True)


def is_first_chance(progress: Progress, nest: Nest) -> bool:
    """Whether the script is at the end of the first pass that was cut, or of its training."""
    top = next((level for level in nest.levels[::-1] if level.count), nest.levels[0])
    left = top.turn and top.count_turns_left(top.turn, by_loader=False)
    has_passes = bool(nest.loaders or progress.epochs)
    return (has_passes and progress.first_cut_epoch == progress.epochs) or not (left and left[0])
