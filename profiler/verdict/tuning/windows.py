"""Widens the window until it is fair to every change. All trials then share it."""

import math
from collections.abc import Sequence

from ...store.records import Loader
from .variants import Variant

Window = tuple[int, int]

_LEAST_SECONDS = 2.0
_MOST_WIDENING = 4
_QUEUES_PER_WINDOW = 4
_USUAL_PREFETCH = 2


def choose_window(
    variants: Sequence[Variant],
    window: Window,
    iteration_seconds: float,
    loader: Loader | None,
    must_wait: bool,
) -> Window:
    """`must_wait`: periodic work comes only when the loop's own count brings it."""
    start, stop = window
    # Starting the process costs seconds, so a shorter window saves nothing and is all noise.
    stop = max(stop, start + math.ceil(_LEAST_SECONDS / iteration_seconds))
    most = _MOST_WIDENING * stop

    # Workers fill their queues during a slow first step, and a short window lives off them.
    queued = max((_count_queued(loader, each) for each in variants), default=0) if loader else 0
    length = max(stop - start, _QUEUES_PER_WINDOW * queued)
    start = max(start, min(queued, most // 4))
    stop = min(most, start + length)

    # A trial of `--validate-every 100` must pay for one validation.
    periods = [
        period for each in variants for period in each.periods if must_wait and period <= most
    ]
    return start, max([stop, *periods])


def _count_queued(loader: Loader, variant: Variant) -> int:
    workers = variant.params.get("workers") or loader.workers
    return int(workers * variant.params.get("prefetch", loader.prefetch_factor or _USUAL_PREFETCH))
