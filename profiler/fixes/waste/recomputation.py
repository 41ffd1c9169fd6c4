"""Layers that run forward again: for gradient checkpointing, or to generate with no cache."""

import ast
import re
from collections.abc import Iterator

import numpy as np

from ... import units
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, remove, replace
from ...changes.origins import turn
from ...changes.project import Frame
from ...changes.settings import list_bindings
from ...store.facts import ModuleCalls
from ..common.case import Case
from ..common.effects import Estimate, save
from ..common.waste import LEAST_GAIN, describe_share, list_wastes, name_call, remove_share
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_SWITCH = r"(use_)?(grad|gradient|activation)_(checkpointing|ckpt)"
_CACHE = "use_(kv_)?cache"
_ENABLE = "gradient_checkpointing_enable"
# Of the forward time of those layers. Checkpointing also slows their first pass, with its hooks.
_SAVED = Estimate(1.1, 0.7, 1.6)
_OPERATOR_SECONDS = 15e-6  # No operator gets faster than this by being given one token.
_FORWARD, _BACKWARD = Label("compute", "forward"), Label("compute", "backward")


def detect(case: Case) -> Iterator[Change]:
    yield from _on_checkpointing(case)
    yield from _on_generation(case)


def _on_checkpointing(case: Case) -> Iterator[Change]:
    names, modules = _list_recomputed(case), case.report.modules or []
    own = {x.name: x.device_seconds or x.forward_seconds for x in modules}
    share = sum(own.get(each, 0.0) for each in names) / (sum(own.values()) or np.inf)
    seconds = min(share * case.costs.get(_FORWARD, 0.0), 0.6 * case.costs.get(_BACKWARD, 0.0))
    effect = save(case.costs, {_BACKWARD: Estimate(*(seconds * each for each in _SAVED))})
    memory = case.report.memory
    footprint = memory and (memory.device or memory.process)
    if not (names and footprint and footprint.limit_bytes and is_worthwhile(case, effect)):
        return
    # They move more than they keep, in three passes.
    needed = sum(x.moved_bytes or 0 for x in [case.analysis.compute.of_layers(names)] if x) / 3
    if not case.has_memory_for(more_bytes=needed):
        return
    place, edit = _turn_off(case)
    yield Change(
        title="Gradient checkpointing saves memory that is free",
        place=place or case.hottest_frame(case.samples("compute")),
        evidence=f"{units.count(len(names), 'layer')} run forward twice for one backward pass, "
        f"which takes {seconds / case.seconds:.0%} of the run. The peak of memory is "
        f"{units.size(footprint.peak_bytes)} of {units.size(footprint.limit_bytes)}.",
        action="Turn gradient checkpointing off.",
        trade_off="The activations stay in memory, so a batch of longer samples may not fit.",
        effect=effect,
        explains=lambda sample: sample.phase == "compute",
        edit=edit,
    )


def _list_recomputed(case: Case) -> set[str]:
    """The modules that were called inside a backward pass."""
    noted, timeline = case.fact("modules", ModuleCalls), case.measured.timeline
    if noted is None or not noted.calls or _BACKWARD not in timeline.labels:
        return set()
    numbers, starts_ns = np.array(noted.calls, np.int64)[:, :2].T
    stretch = np.searchsorted(timeline.marks.times_ns, starts_ns, side="right") - 1
    labels = timeline.label_of[np.clip(stretch, 0, len(timeline.label_of) - 1)]
    return {noted.modules[x][0] for x in numbers[labels == timeline.labels.index(_BACKWARD)]}


def _turn_off(case: Case) -> tuple[Frame | None, Edit]:
    edit, place = turn(case.project, _SWITCH, False), None
    if calls := case.calls_of(_ENABLE):
        place = calls[-1].frame
    elif found := case.project.only_call("checkpoint|checkpoint_sequential"):
        place = found[0].path, found[1].lineno, ""
    if not edit and (found := case.find_call(_ENABLE)):
        statement = found[0].statement_of(found[1])
        edit = remove(found[0], statement) if isinstance(statement, ast.Expr) else NO_EDIT
    return place, edit


def _on_generation(case: Case) -> Iterator[Change]:
    for waste in list_wastes(case, "growth"):
        main, length = waste.main, round(1 / waste.main.needed)
        audit = next(x for x in case.audited.audits if main.site in x.sites)
        made = (x for each in audit.turns for x in each.operators)
        count = sum(main.start_ns <= each.start_ns < main.end_ns for each in made)
        floor = min(0.8, main.needed + count * _OPERATOR_SECONDS * 1e9 / main.net_ns)
        saved = (waste.share * (1 - each) for each in (floor, (1 + floor) / 2, main.needed))
        effect = remove_share(case, waste, Estimate(*saved))
        if is_worthwhile(case, effect, LEAST_GAIN):
            place, edit = _turn_cache_on(case)
            yield Change(
                title="Each step of generation computes all earlier steps again",
                key="generation",
                place=place or main.site.place,
                evidence=f"{name_call(case, main)} at {case.locate(main.site.place)} is given the "
                f"last call's input with one more item, {length:,} in all, and keeps nothing of "
                f"the last call's work. {describe_share(case, waste)}",
                action="Keep a key-value cache, or the recurrent state, and give it only the new "
                "item. In Transformers that is `use_cache=True`.",
                trade_off="The cache takes memory, and the last digits may change.",
                effect=effect,
                phase=waste.label.phase,
                explains=lambda x, at=main.site.place: at[:2] in (y[:2] for y in x.stack),  # type: ignore[misc]
                edit=edit,
            )


def _turn_cache_on(case: Case) -> tuple[Frame | None, Edit]:
    """Where the user's code sets `use_cache`, if that is one place."""
    found = [
        (file, value)
        for file in case.project.files
        for name, value in list_bindings(file)
        if re.fullmatch(_CACHE, name)
    ]
    edit = turn(case.project, _CACHE, True)
    if len(set(found)) != 1:
        return None, edit
    file, value = found[0]
    is_off = isinstance(value, ast.Constant) and value.value is False
    return (file.path, value.lineno, ""), edit or (replace(file, value, "True") if is_off else edit)


FIX = Fix("recomputation", "no recomputation", "compute", detect)
