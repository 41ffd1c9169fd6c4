"""A deeper queue, for workers that keep up on average but not with every batch."""

from ...analysis.timeline.labels import WAIT
from ..common.case import Case
from ..fix import Change, Fix
from .loader_edits import expect_loader, set_loaders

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
    return Change(
        title=f"prefetch {_DEPTH} batches",
        edit=edit,
        params={"prefetch": _DEPTH},
        expects=expect_loader(prefetch_factor=_DEPTH),
        trade_off="The queued batches take memory.",
    )


FIX = Fix("prefetch", "a deeper queue", "data", experiment=experiment)
