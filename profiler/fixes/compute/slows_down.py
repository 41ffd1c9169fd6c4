"""Iterations get slower as the run goes on."""

import ast
import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ... import units
from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, define, surround
from ...changes.project import Frame
from ...changes.tree import find
from ...inside.phases import BETWEEN_STEPS, PHASES
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix

_BLOCKS = 6  # into which the run's iterations are split
_LEAST_PER_BLOCK = 5
_QUANTILE = 0.3  # A block's pace is a low quantile, since other programs only ever add time.
_LEAST_GROWTH = 0.2  # of the iteration, from the first block to the last
_MOST_SUDDEN = 0.7  # of the growth, between two blocks. More is one step, and no trend.
_REPLACE = '''\
def {name}(owner, handle, handles={{}}):
    """Remove the hook that was last registered here on the same module or tensor."""
    if id(owner) in handles:
        handles[id(owner)].remove()
    handles[id(owner)] = handle
    return handle'''
_WATCHED_PHASES = [each for each in PHASES if each not in BETWEEN_STEPS]


def detect(case: Case) -> Iterator[Change]:
    hooks = case.all_facts("hooks", tuple[int, int, Frame])
    hooks = hooks if len({iteration for iteration, _, _ in hooks}) > 1 else []
    timeline, is_undisturbed = case.measured.timeline, case.analysis.costs.is_undisturbed.copy()
    if not hooks:  # After a rehearsal skips ahead, a slower pace may be a later stage's.
        is_undisturbed[case.measured.unbroken_iterations :] = False
    # Accumulation may warm up, so each iteration is priced for the usual number of batches.
    sizes = np.maximum(1, timeline.batches) / case.accumulated_batches
    table = timeline.seconds.div(sizes, axis=0)[is_undisturbed]
    table = table[[label for label in table.columns if label[0] in _WATCHED_PHASES]]
    if len(table) < _BLOCKS * _LEAST_PER_BLOCK:
        return
    blocks = np.array_split(table.to_numpy(), _BLOCKS)
    levels = np.array([np.quantile(block, _QUANTILE, axis=0) for block in blocks])
    column = int(np.argmax(levels[-1] - levels[0]))
    own, whole = levels[:, column], levels.sum(axis=1)
    if not _has_grown(own, whole - own, is_explained=bool(hooks)):
        return
    label = Label(*table.columns[column])
    # The first block has grown already, by half of what lies between it and the next.
    start = max(own[0] - (own[1] - own[0]) / 2, own[0] / 4)
    kept = start / own.mean()
    name = label.phase if label.part in ("", "wait") else f"{label.phase} ({label.part})"
    evidence = (
        f"An iteration went from {units.duration(whole[0])} to {units.duration(whole[-1])}. "
        f"What grew is {name}, from {units.duration(own[0])} to {units.duration(own[-1])}."
    )
    change = Change(
        title="Iterations get slower as the run goes on",
        place=_find_late_line(case, label),
        evidence=evidence + case.describe_growth()[0],
        action="Find what this line goes through that gets longer, and bound it or clear it.",
        snippet="history = collections.deque(maxlen=100)  # in place of a list that only grows",
        params={"phase": label.phase, "part": label.part},
        effect=keep_share({label: Estimate(kept, (1 + kept) / 2, kept / 1.5)}),
        explains=lambda sample: _is_in(label, sample),
    )
    if hooks:
        change = dataclasses.replace(
            change,
            place=hooks[-1][2],
            evidence=f"{evidence} One module or tensor had {hooks[-1][1]} hooks by iteration "
            f"{hooks[-1][0]}, and each of them runs in every pass.",
            action="Register each hook once, or remove it after use.",
            snippet="handle = module.register_forward_hook(hook)\nhandle.remove()  # after use",
            trade_off="With the edit, a module keeps only the last hook that this line gave it.",
            edit=_replace_hook(case, hooks[-1][2]),
        )
    yield change


def _is_in(label: Label, sample: Sample) -> bool:
    return sample.phase == label.phase and (label.phase != "compute" or sample.part == label.part)


def _has_grown(own: NDArray[np.float64], rest: NDArray[np.float64], is_explained: bool) -> bool:
    """A busy machine slows every part alike, so the part must grow against the rest too."""
    least = _LEAST_GROWTH * (own[0] + rest[0])
    level = own * rest[0] / rest if rest.min() > _LEAST_GROWTH * own[0] / 2 else own
    if min(own[-1] - own[0], level[-1] - level[0]) < least:
        return False
    is_gradual = np.diff(level).max() < _MOST_SUDDEN * (level[-1] - level[0])
    return is_explained or bool(is_gradual and (level[2:] > level[:-2]).all())


def _find_late_line(case: Case, label: Label) -> Frame | None:
    """The line at which the loop was most often found, in that part of the run's second half."""
    late = [
        x for x in case.whole_run_stacks if x.label == label and x.iteration > case.iterations / 2
    ]
    lines = Counter(case.user_frame(each.stack) for each in late)
    sampled = [each for each in case.measured.sampled.loop if _is_in(label, each)]
    return lines.most_common(1)[0][0] if lines else case.hottest_frame(sampled)


def _replace_hook(case: Case, frame: Frame) -> Edit:
    """Make the line remove the hook that it last registered on the same module."""
    found = case.project.call_in((frame,), r"register_\w*hook")
    if found is None or not isinstance(found[1].func, ast.Attribute):
        return NO_EDIT
    file, call = found
    owner = found[1].func.value
    if find(owner, ast.Call):
        return NO_EDIT
    name = file.unused_name("in_place_of_last")
    wrapped = surround(file, call, f"{name}({file.text(owner)}, ", ")")
    return define(file, call, _REPLACE.format(name=name)) + wrapped


FIX = Fix("slows-down", "nothing that grows", "compute", detect)
