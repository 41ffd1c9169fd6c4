"""How a preview or a trial is to rehearse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Jump = tuple[int, int]  # a skip: the real job's iterations before it and after it
PROOF_FOLDER = "proof"  # the folder in scratch space that takes a trial's records for the proof


class TrialCuts(NamedTuple):
    """Where a trial is cut. Two trials can be compared as far as their jumps are the same."""

    unhurried_seconds: float | None = None  # After this long, skips grow quickly. None: no skips.
    side_turns: int | None = None  # A side pass is cut after this many turns.
    repeats_batches: bool = True  # Later epochs load the batches that a cut first epoch did.
    jumps: Sequence[Jump] | None = None  # those of an earlier trial, to be made again
    stop: int | None = None  # the iteration at which that trial ran out of time
    may_diverge: bool = False  # It plans its own skips if those jumps would pass over its tests.


class RehearsalSettings(NamedTuple):
    budget_seconds: float = 120.0  # beyond the setup and the window
    is_brief: bool = False  # It ends once it has seen each kind of turn, and its window is short.
    grows_window: bool = False  # until the window has enough samples and a steady speed
    # For a second try after a failure: the real job's iterations between which nothing is cut.
    # Before them no rare work is skipped.
    uncut_span: tuple[float, float] | None = None
    # After that span, these can switch off the cuts that may have caused the failure.
    cuts_side_passes: bool = True
    cuts_passes: bool = True
    trial: TrialCuts | None = None
    mutes_dropout: bool = False

    @classmethod
    def decode(cls, values: Sequence[Any]) -> RehearsalSettings:
        settings = cls(*values)
        return settings._replace(trial=settings.trial and TrialCuts(*settings.trial))
