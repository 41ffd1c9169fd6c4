"""Batches reach the GPU from pageable memory, or in many small pieces."""

import ast
import re
from collections.abc import Iterator

from ...changes.edits import NO_EDIT, Edit, add_argument
from ...changes.project import Frame
from ...changes.tree import SourceFile, find, find_argument
from ...traces import tabulate_copies
from ..common.case import Case
from ..common.device_trace import (
    count_traced_updates,
    find_device_trace,
    idle_in_compute,
    replay,
    share_of_run,
)
from ..fix import Change, Fix
from ..loading.loader_edits import set_loaders
from ..prediction import is_worthwhile

_LEAST_SHARE = 0.05  # of the run
_LEAST_GAIN = 1.01  # A smaller prediction is left out.
_MANY_COPIES = 32  # in an iteration
_TRADE_OFF = "Pinned memory cannot be swapped, and pinning takes a thread."


def detect(case: Case) -> Iterator[Change]:
    traced = find_device_trace(case)
    if traced is None:
        return
    copies = tabulate_copies(traced.work)
    count = sum(each.calls for each in copies) / count_traced_updates(case)
    is_piecemeal = count >= _MANY_COPIES
    slow = [each for each in copies if each.memory == "pageable" or is_piecemeal]
    copying = share_of_run(case, sum(each.device_seconds for each in slow))
    # A copy's call may mostly wait for earlier work, so the host's time counts only up to the idle.
    calling = share_of_run(case, sum(each.host_seconds or 0.0 for each in slow))
    share = max(copying, min(calling, idle_in_compute(case)) if is_piecemeal else 0.0)
    # The replay overlaps copies, but does not know how many of the pieces can become one.
    effect = replay(case, "pinned-copies") if slow and not is_piecemeal else None
    if share < _LEAST_SHARE and not (effect and is_worthwhile(case, effect)):
        return
    if effect and not is_worthwhile(case, effect, _LEAST_GAIN):
        effect = None
    share = max(share, 1 - 1 / effect.gain.value) if effect else share
    loading = [x for x in case.measured.sampled.loop if x.phase in ("data", "compute")]
    place = case.hottest_call(loading, "to|cuda")
    suggestion = set_loaders(case, case.loaders[:1], pin_memory=True)
    can_pin = bool(case.loaders) and not is_piecemeal
    snippet = f'{suggestion.snippet}\nx = x.to("{case.device_type}", non_blocking=True)'
    evidence = f"Copies from pageable memory, which block the host, take {share:.0%} of the run."
    if is_piecemeal:
        snippet = f"# Keep samples on the CPU, and copy each batch once.\n{snippet}"
        evidence = f"An iteration makes {count:.0f} copies, which take {share:.0%} of the run."
    yield Change(
        title=f"Data reaches the GPU {'in pieces' if is_piecemeal else 'from pageable memory'}",
        place=place,
        evidence=evidence,
        action="Pin the loader's batches, and copy them whole without blocking.",
        snippet=snippet,
        trade_off=_TRADE_OFF,
        edit=suggestion.edit + _stop_blocking(case, place)
        if can_pin and suggestion.edit
        else NO_EDIT,
        params={"piecemeal": is_piecemeal},
        effect=effect,
        affected_share=share,
    )


def experiment(case: Case) -> Change | None:
    loader = case.training_loader
    if loader is None or loader.settings.pin_memory or not case.is_on_cuda:
        return None
    edit = set_loaders(case, [loader], pin_memory=True).edit
    return Change(title="pinned batches", edit=edit, trade_off=_TRADE_OFF)


def _stop_blocking(case: Case, frame: Frame | None) -> Edit:
    file = frame and case.project.open(frame[0])
    if not file or not frame:
        return NO_EDIT
    calls = [x for x in file.calls_at(frame[1], "to|cuda") if not find_argument(x, "non_blocking")]
    calls = [each for each in calls if not _may_copy_to_cpu(file, each)]
    return sum((add_argument(file, call, "non_blocking", "True") for call in calls), NO_EDIT)


def _may_copy_to_cpu(file: SourceFile, call: ast.Call) -> bool:
    """If such a copy does not block, the host may read it before it has arrived."""
    given = [ast.unparse(x) for x in (*call.args, *(each.value for each in call.keywords))]
    assigned = [x for x in find(file.tree, ast.Assign) if ast.unparse(x.targets[0]) in given]
    texts = [*given, *(ast.unparse(each.value) for each in assigned)]
    return any(re.search("cpu|host", x) and "cuda" not in x for x in texts)


FIX = Fix("pin-memory", "pinned batches", "compute", detect, experiment)
