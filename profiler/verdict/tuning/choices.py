"""Turns the fixes' findings and experiments, and the user's own flags, into the changes to try."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...analysis.schema import Ratio
from ...changes import patches
from ...changes.edits import Edit
from ...errors import ProfilerError
from ...fixes.fix import Allowance, Change, Fix, Order
from ...fixes.plan import Found, Review
from ...fixes.registry import list_fixes
from ...inside.hiding.command import hide_command
from ..comparison.statistics import LEAST_EFFECT
from ..proof.trial_record import Learning
from .tune_result import Outcome

EVERYTHING = "all"
UNCHANGED = Change(title="the command as it is")


@dataclass(eq=False)
class Candidate:
    """A change, and what became of it."""

    id: str
    change: Change
    fix: Fix | None = None  # None for the user's own flags
    where: str | None = None
    predicted: Ratio | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    measured: Ratio | None = None
    runs: int = 0
    judged_on: list[str] | None = None
    learning: Learning | None = None
    together_with: Sequence[str] = ()
    ruled_out: tuple[str, ...] = ()  # settings that were edited without the intended effect

    @property
    def saves_memory(self) -> bool:
        return self.fix is not None and self.fix.phase is None

    @property
    def removed_phase(self) -> str | None:
        """The phase that it takes work out of, if it leaves compute and the cores alone."""
        fix = self.fix
        is_plain = fix and self.change.evidence and fix.order == Order.REMOVES_WORK
        return fix.phase if fix and is_plain and fix.phase != "compute" else None

    @property
    def flags(self) -> set[str]:
        """The settings that it names on the command line, as `--name` or `name=value`."""
        edit = self.change.edit
        words = [word for each in (*edit.arguments, *edit.words) for word in each]
        named = {x.partition("=")[0] for x in words if re.match(r"--?[A-Za-z]|[^-=]+=", x)}
        return named | {flag.rstrip("=") for spellings, _ in edit.flags for flag in spellings}

    def conflicts_with(self, other: "Candidate") -> bool:
        """Whether the two set the same thing, so that only one can apply."""
        is_sound = patches.is_sound(self.change.edit + other.change.edit)
        return not is_sound or not self.flags.isdisjoint(other.flags)

    def close(self, outcome: Outcome, reason: str | None = None) -> None:
        self.outcome, self.reason = outcome, reason


def check_requests(names: Collection[str]) -> None:
    known = [fix.id for fix in list_fixes().values() if fix.alters_numbers]
    if unknown := [name for name in names if name not in (EVERYTHING, *known)]:
        raise ProfilerError(
            f"--also has no change {unknown[0]!r}. Give {EVERYTHING}, or one of {', '.join(known)}."
        )


def describe_tries(tries: Sequence[tuple[str, ...]], keep_text: bool) -> list[Candidate]:
    """A candidate for each `--try`. If its name has a hidden value, it also gets its number."""
    candidates = []
    for number, words in enumerate(dict.fromkeys(tries), 1):
        name = shlex.join(words if keep_text else hide_command(words))
        if name != shlex.join(words):
            name += f" (try {number})"
        # The user knows what their own flag trades away.
        change = Change(title=name, edit=Edit(arguments=(words,)), allows=frozenset(Allowance))
        candidates.append(Candidate(name, change))
    return candidates


def choose_candidates(
    review: Review, requested: Collection[str], tries: Sequence[Candidate]
) -> list[Candidate]:
    """What was asked for by name comes first, and then the most promising."""

    def is_wanted(fix: Fix) -> bool:
        return not fix.alters_numbers or bool({fix.id, EVERYTHING} & set(requested))

    found = [x for x in review.found if is_wanted(x.fix) and x.change.edit]
    # Changes that only overlap work are judged after those that remove it.
    candidates = [_make_candidate(each) for each in sorted(found, key=lambda x: x.fix.order)]
    for fix, idea in sorted(review.ideas, key=lambda x: not x[0].alters_numbers):
        # Why a change that alters the numbers does not apply is said only if it was named.
        is_inapplicable = idea.skip_reason and fix.alters_numbers and fix.id not in requested
        if is_wanted(fix) and not is_inapplicable:
            candidates.append(Candidate(fix.id, replace(idea, action=f"Use {idea.title}."), fix))
    command = review.case.project.command
    for each in candidates:
        edit = each.change.edit
        if each.change.skip_reason:
            each.close("skipped", each.change.skip_reason)
        elif edit and not edit.splices and patches.apply_to_command(edit, command) == command:
            each.close("skipped", "The command has it already.")
        elif rival := next((x for x in tries if x.flags & each.flags), None):
            each.close("skipped", f"{rival.id} sets the same thing.")
    candidates.sort(
        key=lambda x: (not x.fix or x.fix.id not in requested, x.change.warm_up_seconds > 0)
    )
    return [*tries, *candidates]


def _make_candidate(found: Found) -> Candidate:
    finding, key = found.finding, found.finding.key.partition(":")[2]
    change = replace(found.change, title=f"{found.fix.name} ({key})" if key else found.fix.name)
    if found.fix.phase and finding.speedup and finding.speedup.high < 1 + LEAST_EFFECT:
        change = replace(change, skip_reason=f"At best it would gain under {LEAST_EFFECT:.0%}.")
    return Candidate(finding.key, change, found.fix, finding.where, finding.speedup)


def group_candidates(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Changes share one trial if they keep the numbers exact, and their phases show their gains."""
    groups: list[list[Candidate]] = []
    bundle: list[Candidate] = []
    for each in (each for each in candidates if each.outcome is None):
        is_exact = each.change.allows.isdisjoint({Allowance.PIXELS, Allowance.PRECISION})
        is_plain = each.removed_phase or each.saves_memory
        if not (is_exact and is_plain) or any(each.conflicts_with(other) for other in bundle):
            groups.append([each])
        else:
            if not bundle:
                groups.append(bundle)
            bundle.append(each)
    return groups


def combine(candidates: Sequence[Candidate]) -> Change:
    """One change with all of their edits, which must not conflict."""
    changes = [each.change for each in candidates]
    return Change(
        title=", ".join(each.title for each in changes) or UNCHANGED.title,
        edit=sum((each.edit for each in changes), Edit()),
        allows=frozenset().union(*(each.allows for each in changes)),
        warm_up_seconds=max((each.warm_up_seconds for each in changes), default=0.0),
    )
