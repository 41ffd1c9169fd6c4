"""How a preview or a trial is to rehearse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Jump = tuple[int, int]  # a skip, from one count of the real job's iterations to another
WITNESSED = "witnessed"  # the folder in scratch space that takes what a trial's processes did


class TrialCuts(NamedTuple):
    """Where a trial is cut. Two trials can be compared as far as their jumps are the same."""

    easy_seconds: float | None = None  # after which skips grow quickly; None: nothing is cut
    side_turns: int | None = None  # after which a validation is cut
    repeats_batches: bool = True
    jumps: Sequence[Jump] | None = None  # those of an earlier trial, to be made again
    stop: int | None = None  # where that one ran out of time
    may_leave: bool = False  # It goes its own way where they pass over a test that it makes.


class RehearsalSettings(NamedTuple):
    budget_seconds: float = 120.0  # beyond the setup and the window
    is_brief: bool = False  # It ends once it has seen each kind of work, and so does its window.
    grows_window: bool = False
    # For a second try after a failure: the real job's iterations between which nothing is cut.
    # Before them no rare work is skipped.
    whole_span: tuple[float, float] | None = None
    # And after them, what the script may have minded.
    cuts_side_passes: bool = True
    cuts_passes: bool = True
    trial: TrialCuts | None = None
    mutes_dropout: bool = False

    @classmethod
    def decode(cls, values: Sequence[Any]) -> RehearsalSettings:
        settings = cls(*values)
        return settings._replace(trial=settings.trial and TrialCuts(*settings.trial))
