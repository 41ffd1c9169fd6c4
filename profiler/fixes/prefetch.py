"""A deeper queue, for workers that keep up on average but not with every batch."""

from ..analysis.timeline.labels import WAIT
from ..inside.tweaks import names as tweak
from .common.case import Case
from .common.loader_edits import set_loaders
from .fix import Change, Fix

_DEPTH = 8
_LEAST_WAIT, _MOST_WAIT = 0.05, 0.5


def experiment(case: Case) -> Change | None:
    loader = case.training_loader
    if (
        loader is None
        or not loader.settings.workers
        or (loader.settings.prefetch_factor or 0) >= _DEPTH
    ):
        return None
    if not _LEAST_WAIT <= case.costs.get(WAIT, 0.0) / case.seconds < _MOST_WAIT:
        return None
    edit = set_loaders(case, [loader], prefetch_factor=_DEPTH).edit
    tweaks = {tweak.LOADERS: {"prefetch_factor": _DEPTH}}
    return Change(
        title=f"prefetch {_DEPTH} batches",
        edit=edit,
        tweaks=tweaks,
        params={"prefetch": _DEPTH},
        trade_off="The queued batches take memory.",
    )


FIX = Fix("prefetch", "a deeper queue", "data", experiment=experiment)
