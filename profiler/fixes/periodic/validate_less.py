"""Validation runs more often, or on more data, than it is worth."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import units
from ...analysis.timeline.labels import VALIDATION_DATA
from ...changes.edits import require_all
from ...changes.origins import find_named
from ...changes.tree import last_name
from ...inside import protocol
from ...store.facts import LoaderOrigin
from ...store.records import Loader
from ..common import frameworks
from ..common.case import OWN_TRAINER, Case
from ..common.effects import Estimate, keep_share
from ..common.loaders import LoaderUse
from ..fix import Allowance, Change, Fix
from . import intervals
from .intervals import IntervalEdit
from .obstacles import Obstacle

_LEAST_SHARE, _TARGET_SHARE = 0.15, 0.10  # of the run, before and after
# The settings that give a validation's length, and by how much one may be cut.
_LENGTH_NAMES = (
    r"(\w+_)?(eval|val|valid|validation|test)_(iters?|iterations|batches|samples|episodes)"
)
_FACTORS = (10, 5, 2)
_LEAST_LENGTH = 10  # that is left
_MOST_KEPT = 0.8  # of a validation's time, in a trial that shows that the setting took effect
_LEAST_RESCORING_SHARE = 0.1  # of the run, in scoring the training data again
_RUNNING_SCORE = """\
right = 0  # as each epoch begins
right += (outputs.argmax(1) == targets).sum().item()  # in each iteration
score = right / len(loader.dataset)  # in place of the pass"""


def detect(case: Case) -> Iterator[Change]:
    yield from list(_detect_rescoring(case)) or _detect_interval(case)


def _detect_interval(case: Case) -> Iterator[Change]:
    every = intervals.choose_interval(case, "validation", _LEAST_SHARE, _TARGET_SHARE)
    if every is None:
        return
    kept = {"validation": intervals.estimate_kept_share(case, "validation", every)}
    trade_off = "The validation curve gets fewer points, and early stopping reacts later."
    saves, validations = case.recurrence("checkpoint"), case.recurrence("validation")
    with_saves = bool(saves.iterations) and not saves.is_final
    with_saves &= set(saves.iterations) <= set(validations.iterations)
    if with_saves:
        kept["checkpoint"] = kept["validation"]
        crash = intervals.describe_crash(case, "validation", every)
        trade_off += f" Checkpoints follow validation, so {crash}"
    is_tied = frameworks.ties_saves_to_validation(case)
    if is_tied and not with_saves:
        trade_off += " Each checkpoint must fall on a validation, so they may get rarer too."
    stack = case.stack_of("validation")
    if suggestion := frameworks.set_interval(case, "validation", every, with_saves):
        how = IntervalEdit(suggestion.edit, suggestion.snippet, find_early_stopping(case))
    else:
        how = intervals.edit_interval(case, "validation", every, stack)
        how = _edit_saves_too(case, every, how) if with_saves else how
    change = Change(
        title="Validation runs too often",
        place=case.line_in_loop(stack),
        evidence=intervals.describe_cost(case, "validation"),
        action=f"Validate {units.every(every)}.",
        trade_off=trade_off,
        effect=keep_share(kept),
        explains=lambda sample: sample.phase == "checkpoint" and with_saves,
    )
    if with_saves or is_tied:
        allows = frozenset({Allowance.CHECKPOINT})
        change = replace(change, allows=allows, excludes=("checkpoint-less",))
    yield intervals.complete_change(case, "validation", every, how, change)
    yield from _detect_length(case, every)


def _edit_saves_too(case: Case, every: int, validation: IntervalEdit) -> IntervalEdit:
    stack = case.stack_of("checkpoint")
    is_inside = any(frame[:2] in validation.lines for frame in stack)
    saves = validation if is_inside else intervals.edit_interval(case, "checkpoint", every, stack)
    edit = require_all(validation.edit, saves.edit, intervals.repeat_at_end(case, stack, every))
    snippet = validation.snippet
    if snippet.startswith("if "):
        snippet += "\n    # Save the checkpoint here too."
    return IntervalEdit(edit, snippet, validation.obstacle or saves.obstacle)


def find_early_stopping(case: Case) -> Obstacle | None:
    """A framework's callback or scheduler that counts validations, and so needs their number."""
    calls = case.project.calls(r"\w*EarlyStopping\w*|ReduceLROnPlateau")
    if not calls or case.framework == OWN_TRAINER:
        return None
    file, call = calls[0]
    problem = f"has `{last_name(call.func)}` count validations"
    return Obstacle(file, call.lineno, problem, "lower its patience along with their number")


def _detect_length(case: Case, every: int) -> Iterator[Change]:
    """Shorten each validation, if one of the project's settings gives its length."""
    if (setting := find_named(case.project, _LENGTH_NAMES, _is_long)) is None:
        return
    factor = next(each for each in _FACTORS if setting.value // each >= _LEAST_LENGTH)
    length, stack = setting.value // factor, case.stack_of("validation")
    before = case.recurrence("validation").seconds or 0.0
    change = Change(
        title="Each validation is longer than it need be",
        key="length",
        place=case.line_in_loop(stack),
        evidence=intervals.describe_cost(case, "validation"),
        action=f"Shorten each validation, from {setting.value:,} to {length:,}.",
        trade_off=f"Each score is about {factor**0.5:.1f} times as noisy, and so is the choice of "
        "a best checkpoint.",
        allows=frozenset([Allowance.SCORES]),
        params={"length": length},
        effect=keep_share({"validation": Estimate(1 / factor, min(1.0, 1.5 / factor), 1 / factor)}),
        edit=setting.set(length),
        expects=lambda after: (after.recurrence("validation").seconds or 0.0) < _MOST_KEPT * before,
    )
    obstacle = intervals.edit_interval(case, "validation", every, stack).obstacle
    yield intervals.add_obstacle(change, "validation", find_early_stopping(case) or obstacle)


def _is_long(value: object) -> bool:
    return type(value) is int and value >= min(_FACTORS) * _LEAST_LENGTH


def _detect_rescoring(case: Case) -> Iterator[Change]:
    """Find a validation that reads the training data."""
    training = case.training_loader
    if training is None or not case.share("validation"):
        return
    sites = case.measured.timeline.sites_labelled(VALIDATION_DATA, case.sites)
    again = [x.code for x in sites if x.loader and _is_same_data(case, training, x.code, x.loader)]
    part = _measure_share_of_validation(case, again) if again else 0.0
    share = part * case.share("validation")
    if share < _LEAST_RESCORING_SHARE or case.recurrence("validation").is_final:
        return
    stack = case.user_frames(case.stack_at_site(again[0]))
    yield Change(
        title="The training data is scored a second time",
        key="training-data",
        place=case.line_in_loop(stack),
        evidence=f"A pass over all {training.settings.samples:,} training samples takes "
        f"{share:.0%} of the run. The loop has just computed their outputs.",
        action="Keep a running score in the loop, or score a tenth of the samples.",
        snippet=_RUNNING_SCORE,
        trade_off="A running score mixes the epoch's weights, and has dropout in it. A tenth gives "
        "a noisier score.",
        effect=keep_share({"validation": Estimate(1 - part * 0.9, 1 - part * 0.8, 1 - part)}),
    )


def _is_same_data(case: Case, training: LoaderUse, site: int, settings: Loader) -> bool:
    """Two samplers may split one data set, and then neither loader reads the whole."""
    first, second = (case.fact(f"built:{each}", LoaderOrigin) for each in (training.site, site))
    reads_all = all(
        ((each.batches or 0) + 1) * (each.batch_size or 0) * len(case.analysis.peers)
        > (each.samples or math.inf)
        for each in (settings, training.settings)
    )
    # Loaders of one size that one line reads are one site, whatever they hold.
    is_same = first and second and first.dataset == second.dataset and site != training.site
    return bool(is_same and reads_all and settings.samples == training.settings.samples)


def _measure_share_of_validation(case: Case, fetches: list[int]) -> float:
    """The share of validation that follows a fetch from one of these sites."""
    timeline = case.measured.timeline
    origins = {code: x.origin or code for code, x in case.sites.items()}
    readers = [code for code in origins if case.sites[origins[code]].kind == protocol.FETCH]
    codes = timeline.marks.codes[: len(timeline.label_of)]
    latest = np.maximum.accumulate(np.where(np.isin(codes, readers), np.arange(len(codes)), 0))
    is_own = np.isin(codes[latest], [code for code in readers if origins[code] in fetches])
    in_validation = np.array([each.phase == "validation" for each in timeline.labels])
    is_counted = in_validation[timeline.label_of[: len(codes)]]
    lengths = np.diff(timeline.times_ns)[: len(codes)] * is_counted
    if case.measured.rehearsed is not None:
        lengths = lengths * case.measured.rehearsed.weights
    return float(lengths[is_own].sum() / lengths.sum())


FIX = Fix("validate-less", "less validation", "validation", detect, works_around=("validation",))
