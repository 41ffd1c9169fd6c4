"""The loop collects garbage by hand, or empties the device's cache."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import units
from ...analysis.timeline.labels import Label
from ...changes.edits import NO_EDIT, Edit, drop_imports, remove, require_all
from ...changes.tree import SourceFile
from ...inside.probes.housekeeping import CLEANUP
from ...store.records import Site
from ..common.calls import find_calls
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_LEAST_CALLS = 3
# Emptying the device's cache this seldom, as between epochs, costs nothing to speak of.
_RARE_ITERATIONS = 20

# The cost of emptying the cache comes later and cannot be measured, so it is ranked by this share.
_ASSUMED_SHARE = 0.2


class _Cleanup(NamedTuple):
    seconds: float
    calls: float
    site: Site


def detect(case: Case) -> Iterator[Change]:
    timeline = case.measured.timeline
    seconds: dict[Label, float] = {}
    found = []
    for site in case.sites.values():
        if site.kind != CLEANUP:
            continue
        calls = find_calls(case, [site.code])
        inside = (calls.iterations > 0) & (calls.iterations <= case.iterations)
        if inside.sum() < _LEAST_CALLS:
            continue
        labels, weighed = timeline.label_of[calls.marks[inside]], calls.seconds * calls.weights
        for number in np.unique(labels).tolist():
            label, spent = timeline.labels[number], weighed[inside][labels == number].sum()
            seconds[label] = seconds.get(label, 0.0) + float(spent)
        found.append(
            _Cleanup(float(weighed[inside].sum()), float(calls.weights[inside].sum()), site)
        )
    # As shares of the recorded time, since the costs reprice the iterations that were disturbed.
    shares = {label: spent / _sum_label(case, label) for label, spent in seconds.items() if spent}
    effect = keep_share({x: Estimate(1 - s, 1 - 0.9 * s, 1 - s) for x, s in shares.items()})
    frequent = [each for each in found if each.calls * _RARE_ITERATIONS >= case.job_iterations]
    empties = [each for each in frequent if "empty_cache" in each.site.name and case.is_on_device]
    is_costly = bool(found) and is_worthwhile(case, effect)
    if not is_costly and not empties:
        return
    spent, count, site = max(found if is_costly else empties, key=lambda each: each.seconds)
    evidence = (
        f"{site.name}() runs {units.every(max(1, round(case.job_iterations / count)))}, and takes "
        f"{units.duration(spent / count)} each time."
    )
    if empties:
        evidence += " What the cache gives up must be allocated again, which is not counted here."
    yield Change(
        title=f"{site.name}() is called in the loop",
        place=case.user_frame(case.stack_at_site(site.code)),
        evidence=evidence,
        action="Remove the call. Tensors are freed as soon as nothing refers to them.",
        snippet=f"# {site.name}()  # Delete it, or call it once after each epoch.",
        trade_off="Objects in reference cycles wait for Python's own collector.",
        effect=effect if is_costly else None,
        affected_share=_ASSUMED_SHARE,
        edit=_remove_calls(case, [each.site for each in found]),
    )


def _sum_label(case: Case, label: Label) -> float:
    timeline, job = case.measured.timeline, case.measured.rehearsed
    rows = job.seconds[1:-1, timeline.labels.index(label)] if job else timeline.seconds[label]
    return float(rows.sum())


def _remove_calls(case: Case, sites: list[Site]) -> Edit:
    files: dict[SourceFile, list[ast.stmt]] = {}
    for site in sites:
        found = case.project.call_in(case.stack_at_site(site.code), site.name.rpartition(".")[2])
        if not found or not isinstance(statement := found[0].parent(found[1]), ast.Expr):
            return NO_EDIT
        files.setdefault(found[0], []).append(statement)
    return require_all(*(remove(file, *x) + drop_imports(file, x) for file, x in files.items()))


FIX = Fix("gc-in-loop", "no collecting by hand", "other", detect, is_harmless=True)
