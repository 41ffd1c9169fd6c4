"""Layers run forward again, for gradient checkpointing or to generate without a cache."""

import ast
import re
from collections.abc import Iterator

import numpy as np

from ... import units
from ...changes.edits import NO_EDIT, Edit, remove, replace
from ...changes.origins import flip_switch
from ...changes.project import Frame
from ...changes.settings import list_bindings
from ...store.facts import ModuleCalls
from ..common.case import Case
from ..common.effects import BACKWARD, FORWARD, Estimate, save_seconds
from ..fix import Change, Fix, is_compute, under_lines
from ..prediction import is_worthwhile
from .wastes import (
    LEAST_GAIN,
    OPERATOR_SECONDS,
    describe_share,
    list_wastes,
    name_call,
    remove_waste,
)

_SWITCH = r"(use_)?(grad|gradient|activation)_(checkpointing|ckpt)"
_CACHE = "use_(kv_)?cache"
_ENABLE = "gradient_checkpointing_enable"
# Of the forward time of those layers. Checkpointing also slows their first pass, with its hooks.
_SAVED = Estimate(1.1, 0.7, 1.6)
_MOST_OF_BACKWARD = 0.6  # that recomputing can take
_MOST_FIXED_SHARE = 0.8  # of a step of generation, that a cache does not save


def detect(case: Case) -> Iterator[Change]:
    yield from _detect_checkpointing(case)
    yield from _detect_generation(case)


def _detect_checkpointing(case: Case) -> Iterator[Change]:
    names, modules = _list_recomputed(case), case.report.modules or []
    own = {x.name: x.device_seconds or x.forward_seconds for x in modules}
    share = sum(own.get(each, 0.0) for each in names) / (sum(own.values()) or np.inf)
    seconds = min(
        share * case.costs.get(FORWARD, 0.0), _MOST_OF_BACKWARD * case.costs.get(BACKWARD, 0.0)
    )
    effect = save_seconds(case.costs, {BACKWARD: _SAVED.map(lambda each: seconds * each)})
    memory = case.report.memory
    footprint = memory and (memory.device or memory.process)
    if not (names and footprint and footprint.limit_bytes and is_worthwhile(case, effect)):
        return
    # The layers' activations are at most the bytes that they move in one of their three passes.
    usage = case.analysis.compute.of_layers(names)
    needed = (usage.moved_bytes or 0) / 3 if usage else 0
    if not case.has_memory_for(more_bytes=needed):
        return
    place, edit = _turn_off(case)
    yield Change(
        title="Gradient checkpointing saves memory that is free",
        place=place or case.hottest_compute_line,
        evidence=f"{units.count(len(names), 'layer')} run forward twice for one backward pass, "
        f"which takes {seconds / case.seconds:.0%} of the run. The peak of memory is "
        f"{units.size(footprint.peak_bytes)} of {units.size(footprint.limit_bytes)}.",
        action="Turn gradient checkpointing off.",
        trade_off="The activations stay in memory, so a batch of longer samples may not fit.",
        effect=effect,
        explains=is_compute,
        edit=edit,
    )


def _list_recomputed(case: Case) -> set[str]:
    """The modules that were called inside a backward pass."""
    noted, timeline = case.fact("modules", ModuleCalls), case.measured.timeline
    if noted is None or not noted.calls or BACKWARD not in timeline.labels:
        return set()
    numbers, starts_ns = np.array(noted.calls, np.int64)[:, :2].T
    stretch = np.searchsorted(timeline.marks.times_ns, starts_ns, side="right") - 1
    labels = timeline.label_of[np.clip(stretch, 0, len(timeline.label_of) - 1)]
    return {noted.modules[x][0] for x in numbers[labels == timeline.labels.index(BACKWARD)]}


def _turn_off(case: Case) -> tuple[Frame | None, Edit]:
    edit, place = flip_switch(case.project, _SWITCH, False), None
    if calls := case.calls_of(_ENABLE):
        place = calls[-1].frame
    elif found := case.project.only_call("checkpoint|checkpoint_sequential"):
        place = found[0].path, found[1].lineno, ""
    if not edit and (found := case.find_call(_ENABLE)):
        statement = found[0].statement_of(found[1])
        edit = remove(found[0], statement) if isinstance(statement, ast.Expr) else NO_EDIT
    return place, edit


def _detect_generation(case: Case) -> Iterator[Change]:
    for waste in list_wastes(case, "growth"):
        main, length = waste.main, round(1 / waste.main.needed)
        audit = next(x for x in case.audited.audits if main.site in x.sites)
        made = (x for each in audit.turns for x in each.operators)
        count = sum(main.start_ns <= each.start_ns < main.end_ns for each in made)
        floor = min(_MOST_FIXED_SHARE, main.needed + count * OPERATOR_SECONDS * 1e9 / main.net_ns)
        saved = (waste.share * (1 - each) for each in (floor, (1 + floor) / 2, main.needed))
        effect = remove_waste(case, waste, Estimate(*saved))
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
                explains=under_lines([main.site.place]),
                edit=edit,
            )


def _turn_cache_on(case: Case) -> tuple[Frame | None, Edit]:
    """Where the user's code sets `use_cache`, if that is one place."""
    bindings = ((file, *each) for file in case.project.files for each in list_bindings(file))
    found = [(file, value) for file, name, value in bindings if re.fullmatch(_CACHE, name)]
    edit = flip_switch(case.project, _CACHE, True)
    if len(set(found)) != 1:
        return None, edit
    file, value = found[0]
    is_off = isinstance(value, ast.Constant) and value.value is False
    return (file.path, value.lineno, ""), edit or (replace(file, value, "True") if is_off else edit)


FIX = Fix("recomputation", "no recomputation", "compute", detect)
