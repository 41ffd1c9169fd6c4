"""How a preview is to rehearse."""

from __future__ import annotations

from typing import NamedTuple


class RehearsalSettings(NamedTuple):
    budget_seconds: float = 120.0  # beyond the setup and the window
    is_brief: bool = False  # A trial ends once it has seen each kind of work.
    grows_window: bool = False
    # For a second try after a failure: the real job's iterations between which nothing is cut.
    # Before them no rare work is skipped.
    whole_span: tuple[float, float] | None = None
    # And after them, what the script may have minded.
    cuts_side_passes: bool = True
    cuts_passes: bool = True
