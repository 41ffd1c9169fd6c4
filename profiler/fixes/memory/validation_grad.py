"""Validation runs with gradients on, so it keeps activations that nothing uses."""

from collections.abc import Iterator

from ... import units
from ...analysis.timeline.labels import VALIDATION_FORWARD
from ...changes.edits import NO_EDIT, Edit, import_module, wrap
from ...changes.project import Frame
from ...changes.tree import is_movable
from ..common.calls import find_calls
from ..common.case import Case
from ..common.effects import FORWARD
from ..fix import Change, Fix


def detect(case: Case) -> Iterator[Change]:
    timeline, sites = case.measured.timeline, case.sites
    training = timeline.sites_labelled(FORWARD, sites)
    for site in timeline.sites_labelled(VALIDATION_FORWARD, sites):
        if not site.grad or site.module is None:
            continue
        # A forward that ends a run, or whose update was skipped, looks like a validation of one.
        if site in training:
            labels = timeline.label_of[find_calls(case, [site.code]).marks[:-1]]
            is_validating = labels == timeline.labels.index(VALIDATION_FORWARD)
            if not (is_validating[1:] & is_validating[:-1]).any():
                continue
        memory = case.report.memory
        held = memory.split.activations_bytes if memory else None
        text = f" In training, one batch's activations take {units.size(held)}." if held else ""
        frame = case.user_frame(case.stack_at_site(site.code))
        yield Change(
            title="Validation runs with gradients on",
            place=frame or case.line_in_loop(case.stack_of("validation")),
            evidence=f"{site.name} is called with gradients enabled in a pass that updates "
            f"nothing, so its activations are saved for a backward pass that never comes.{text}",
            action="Put validation under torch.no_grad().",
            snippet="with torch.no_grad():\n    ...  # the validation loop",
            trade_off="None, unless validation needs gradients.",
            saved_bytes=held or None,
            edit=_turn_gradients_off(case, frame),
        )
        return


def _turn_gradients_off(case: Case, frame: Frame | None) -> Edit:
    found = case.project.statement_at(frame)
    if found is None:
        return NO_EDIT
    file, statement = found
    loops = [
        each for each in file.loops_around(statement) if not case.contains_backward(file, each)
    ]
    if not loops or file.calls("backward|grad|step", loops[-1]) or not is_movable(loops[-1]):
        return NO_EDIT
    edit = wrap(file, [loops[-1]], "with torch.no_grad():")
    return edit and import_module(file, "torch") + edit


FIX = Fix("validation-grad", "validation without gradients", None, detect)
