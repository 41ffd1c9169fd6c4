"""A deeper queue of batches may help if the workers keep up on average, but not always."""

from ...analysis.timeline.labels import WAIT
from ..common.case import Case
from ..fix import Change, Fix
from .loader_edits import expect_loader, set_loaders

_DEPTH = 8  # batches for each worker
_LEAST_WAIT, _MOST_WAIT = 0.05, 0.5  # of the run. More, and the workers never keep up.


def experiment(case: Case) -> Change | None:
    loader = case.training_loader
    if loader is None or not loader.settings.workers:
        return None
    is_deep = (loader.settings.prefetch_factor or 0) >= _DEPTH
    if is_deep or not _LEAST_WAIT <= case.share(WAIT) < _MOST_WAIT:
        return None
    edit = set_loaders(case, [loader], prefetch_factor=_DEPTH).edit
    return Change(
        title=f"prefetch {_DEPTH} batches",
        edit=edit,
        expects=expect_loader(prefetch_factor=_DEPTH),
        trade_off="The queued batches take memory.",
    )


FIX = Fix("prefetch", "a deeper queue", "data", experiment=experiment)
