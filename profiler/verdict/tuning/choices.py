"""Turns the fixes' findings and experiments into the variants to try."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...analysis.schema import Finding, Ratio
from ...changes.edits import Edit
from ...changes.patches import is_sound
from ...errors import ProfilerError
from ...fixes.fix import Fix, Idea, Order
from ...fixes.plan import Found, Review
from ...fixes.registry import list_fixes
from ..comparison.statistics import LEAST_EFFECT
from .measurement import Measurement
from .variants import Variant, combine

EVERYTHING = "all"


def check_requests(names: Collection[str]) -> None:
    known = [fix.id for fix in list_fixes().values() if fix.alters_numbers]
    if unknown := [name for name in names if name not in (EVERYTHING, *known)]:
        raise ProfilerError(
            f"--also has no change {unknown[0]!r}. Give {EVERYTHING}, or one of {', '.join(known)}."
        )


def choose_variants(review: Review, requested: Collection[str]) -> list[Variant]:
    """One for each finding or experiment, the most promising first."""

    def is_wanted(fix: Fix) -> bool:
        return not fix.alters_numbers or bool({fix.id, EVERYTHING} & set(requested))

    found = [x for x in review.found if x.fix.phase and (x.advice.edit or x.advice.tweaks)]
    asked = sorted(review.ideas, key=lambda x: (x[0].id not in requested, x[1].warm_up_seconds))
    # Only a request by name is owed a word on why it does not apply.
    ideas = [
        _of_idea(fix, idea)
        for fix, idea in asked
        if is_wanted(fix)
        and not (idea.skip_reason and fix.alters_numbers and fix.id not in requested)
    ]
    variants = [_of_finding(each, review) for each in found if is_wanted(each.fix)] + ideas
    return [_skip_if_idle(each, review.case.project.command) for each in variants]


def _skip_if_idle(variant: Variant, command: list[str]) -> Variant:
    is_idle = variant.edit and not variant.edit.splices and variant.apply_to(command) == command
    return replace(variant, skip_reason="The command has it already.") if is_idle else variant


def bundle(variants: list[Variant], tries: Sequence[Variant], review: Review) -> list[Variant]:
    """Those that go well together become one. A flag of the user's own outranks ours."""
    taken = {flag for each in tries for flag in each.flags}
    variants = [each for each in variants if not each.flags & taken]
    groups: tuple[list[Variant], ...] = [], []
    for each in variants:
        # A tweak is no part of the patch, so what it gains must be known apart.
        if each.is_sociable and not each.skip_reason and not each.tweaks:
            group = groups[each.is_later]
            group += [each] if is_sound(combine(group).edit + each.edit) else []
    bundles = []
    for group in filter(None, groups):
        keys = {each.id for each in group}
        found = [each for each in review.found if each.finding.key in keys]
        is_predicted = len(found) == len(group) and all(each.finding.speedup for each in found)
        bundles.append(
            replace(combine(group), predicted=review.predict(found) if is_predicted else None)
        )
    alone = [each for each in variants if not any(each in group for group in groups)]
    return [*tries, *bundles, *alone]


def _of_finding(found: Found, review: Review) -> Variant:
    advice, speedup = found.advice, found.finding.speedup
    is_hopeless = speedup is not None and speedup.high < 1 + LEAST_EFFECT
    # What only hides work is judged once the work that can go has gone.
    is_later = found.fix.order == Order.HIDES_WORK
    return Variant(
        found.finding.key,
        found.fix.name,
        tweaks=_choose_tweaks(advice.edit, advice.tweaks),
        edit=advice.edit,
        phase=found.fix.phase,
        predicted=speedup,
        skip_reason=f"At best it would gain under {LEAST_EFFECT:.0%}." if is_hopeless else None,
        action=advice.action,
        place=found.finding.where,
        trade_off=advice.trade_off,
        params=advice.params,
        is_sociable=found in review.planned and not is_later and not found.fix.alters_numbers,
        is_later=is_later,
    )


def _of_idea(fix: Fix, idea: Idea) -> Variant:
    return Variant(
        fix.id,
        idea.title,
        tweaks=_choose_tweaks(idea.edit, idea.tweaks),
        edit=idea.edit,
        fallback=idea.tweaks if idea.edit else {},
        skip_reason=idea.skip_reason,
        warm_up_seconds=idea.warm_up_seconds,
        action=f"Use {idea.title}.",
        trade_off=idea.trade_off,
        params=idea.params,
        is_sociable=not (idea.needs_cores or fix.alters_numbers),
        is_later=True,
        is_experiment=True,
    )


def _choose_tweaks(edit: Edit, tweaks: dict[str, object]) -> dict[str, object]:
    """What is measured must be what the patch does, so an edit is never helped by a tweak."""
    return {} if edit else tweaks


def match_findings(
    findings: list[Finding], first: Measurement, trial: Measurement
) -> dict[str, Ratio | None]:
    """The findings that a script's own flags turned out to follow, with what each predicts.

    A period other than the proposed one saves its share of the same seconds.
    """
    matched = {}
    for finding in findings:
        phase, params = list_fixes()[finding.id].phase or "", finding.params
        old, new = first.every.get(phase), trial.every.get(phase, float("inf"))
        if "every" in params and old and new > 1.1 * old:
            proposed = params["every"] or float("inf")
            part = (1 - old / new) / (1 - old / proposed) if proposed > old else None
            matched[finding.key] = _scale_saving(finding.speedup, part)
        elif "workers" in params and trial.workers != first.workers:
            matched[finding.key] = finding.speedup if params["workers"] in trial.workers else None
    return matched


def _scale_saving(speedup: Ratio | None, part: float | None) -> Ratio | None:
    if speedup is None or not part:
        return None
    left = [1 - part * (1 - 1 / each) for each in (speedup.value, speedup.low, speedup.high)]
    return Ratio(*(1 / each for each in left)) if min(left) > 0 else None
