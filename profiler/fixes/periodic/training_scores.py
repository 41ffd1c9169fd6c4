"""A part of `validate-less`: a pass that scores the training data again."""

import math
from collections.abc import Iterator

import numpy as np

from ...analysis.timeline.labels import VALIDATION_DATA
from ...inside import protocol
from ...store.facts import Built
from ...store.records import Loader
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..common.loaders import LoaderUse
from ..fix import Change

_LEAST_SHARE = 0.1
_PART = 10
_SNIPPET = """\
right = 0  # as each epoch begins
right += (outputs.argmax(1) == targets).sum().item()  # in each iteration
score = right / len(loader.dataset)  # in place of the pass"""


def advise_on_training_scores(case: Case) -> Iterator[Change]:
    training = case.training_loader
    if training is None or not case.share("validation"):
        return
    sites = case.measured.timeline.sites_labelled(VALIDATION_DATA, case.sites)
    again = [x.code for x in sites if x.loader and _is_same_data(case, training, x.code, x.loader)]
    part = _measure_part(case, again) if again else 0.0
    share = part * case.share("validation")
    if share < _LEAST_SHARE or case.recurrence("validation").is_final:
        return
    stack = case.user_frames(case.place(again[0]))
    yield Change(
        title="The training data is scored a second time",
        key="training-data",
        place=case.line_in_loop(stack),
        evidence=f"A pass over all {training.settings.samples:,} training samples takes "
        f"{share:.0%} of the run. The loop has just computed their outputs.",
        action="Keep a running score in the loop, or score a tenth of the samples.",
        snippet=_SNIPPET,
        trade_off="A running score mixes the epoch's weights, and has dropout in it. A tenth gives "
        "a noisier score.",
        effect=keep({"validation": Estimate(1 - part * (1 - 1 / _PART), 1 - part * 0.8, 1 - part)}),
    )


def _is_same_data(case: Case, training: LoaderUse, site: int, settings: Loader) -> bool:
    """Two samplers may split one data set, and then neither loader reads the whole."""
    first, second = (case.fact(f"built:{each}", Built) for each in (training.site, site))
    reads_all = all(
        ((each.batches or 0) + 1) * (each.batch_size or 0) * len(case.analysis.peers)
        > (each.samples or math.inf)
        for each in (settings, training.settings)
    )
    # Loaders of one size that one line reads are one site, whatever they hold.
    is_same = first and second and first.dataset == second.dataset and site != training.site
    return bool(is_same and reads_all and settings.samples == training.settings.samples)


def _measure_part(case: Case, fetches: list[int]) -> float:
    """The share of validation that follows a fetch from one of these sites."""
    timeline = case.measured.timeline
    origins = {code: x.origin or code for code, x in case.sites.items()}
    readers = [
        code for code, origin in origins.items() if case.sites[origin].kind == protocol.FETCH
    ]
    codes = timeline.marks.codes[: len(timeline.label_of)]
    latest = np.maximum.accumulate(np.where(np.isin(codes, readers), np.arange(len(codes)), 0))
    is_own = np.isin(codes[latest], [code for code in readers if origins[code] in fetches])
    in_validation = np.array([each.phase == "validation" for each in timeline.labels])
    lengths = (
        np.diff(timeline.times_ns)[: len(codes)] * in_validation[timeline.label_of[: len(codes)]]
    )
    if case.measured.rehearsed is not None:
        lengths = lengths * case.measured.rehearsed.weights
    return float(lengths[is_own].sum() / lengths.sum())
