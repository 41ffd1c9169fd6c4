"""A variant of the command to try: with an edit, with more arguments, or failing those a tweak."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...analysis.costs import OCCASIONAL
from ...analysis.schema import Ratio
from ...changes import patches
from ...changes.edits import NO_EDIT, Edit
from ...errors import ProfilerError
from ...inside.hiding.command import hide_command

_NUMBER = re.compile(r"[0-9]*\.?[0-9]+")
_NAMES_A_PERIOD = re.compile(r"every|interval|freq|period|(eval|val|save|log)\w*[-_]steps", re.I)


@dataclass(frozen=True, eq=False)
class Variant:
    id: str
    title: str
    tweaks: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()
    predicted: Ratio | None = None
    skip_reason: str | None = None
    warm_up_seconds: float = 0.0  # how much later than the baseline's its window may open
    edit: Edit = NO_EDIT
    fallback: dict[str, Any] = field(default_factory=dict)  # tweaks to try if the edit fails
    phase: str | None = None  # the one that it is to shorten
    action: str = ""  # these four as in a finding
    place: str | None = None
    trade_off: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    members: tuple["Variant", ...] = ()  # if it is several together
    is_sociable: bool = False  # It can share its trial with others.
    is_later: bool = False  # It is tried on top of what the earlier ones won.
    is_experiment: bool = False  # No evidence called for it.

    def apply_to(self, command: list[str]) -> list[str]:
        return patches.apply_to_command(self.edit, [*command, *self.arguments])

    @property
    def parts(self) -> tuple["Variant", ...]:
        return self.members or (self,)

    @property
    def flags(self) -> set[str]:
        """The settings that the arguments name, as `--name` or `name=value`."""
        named = (word for word in self.arguments if re.match(r"--?[A-Za-z]|[^-=]+=", word))
        edited = {flag for spellings, _ in self.edit.flags for flag in spellings}
        return {word.partition("=")[0] for word in named} | edited

    @property
    def periods(self) -> list[int]:
        """The iterations between two events that it asks for, or that its arguments seem to."""
        pairs = re.findall(r"(\S+)[ =]([0-9]+)(?!\S)", " ".join(self.arguments))
        asked = [each.params.get("every") for each in self.parts]
        named = [int(n) for name, n in pairs if _NAMES_A_PERIOD.search(name)]
        return [*filter(None, asked + named)]

    @property
    def postpones(self) -> dict[str, float]:
        """The phases whose work may only come later, each with its new period, or 0 if unknown."""
        asked = {x.phase: x.params["every"] for x in self.parts if "every" in x.params}
        values = (word.rpartition("=")[2] for word in self.arguments)
        may_postpone = bool(self.periods) or any(
            word == "epoch" or (_NUMBER.fullmatch(word) and float(word)) for word in values
        )
        later = [phase for phase in OCCASIONAL if may_postpone and asked.get(phase) != 0]
        return {phase: asked.get(phase, 0) for phase in later}


BASELINE = Variant("baseline", "the command as it is")


def parse_tries(texts: Sequence[str]) -> list[Variant]:
    changes = {}
    for text in texts:
        try:
            arguments = tuple(shlex.split(text))
        except ValueError as error:
            raise ProfilerError(
                f"Cannot read --try {text!r}: {error}. Check its quotes."
            ) from error
        if not arguments:
            raise ProfilerError(
                "--try is empty. Give it flags of the script's, in one quoted word."
            )
        name = shlex.join(arguments)
        changes[name] = Variant(name, name, arguments=arguments)
    return list(changes.values())


def hide_tries(tries: Sequence[Variant]) -> list[Variant]:
    """Their names are stored. One that hides a value is told from the others by its number."""
    hidden = []
    for number, each in enumerate(tries, 1):
        name = shlex.join(hide_command(each.arguments))
        name += f" (try {number})" * (name != each.id)
        hidden.append(replace(each, id=name, title=name))
    return hidden


def combine(variants: Sequence[Variant]) -> Variant:
    parts = [part for each in variants if each is not BASELINE for part in each.parts]
    if len(parts) < 2:
        return parts[0] if parts else BASELINE
    tweaks: dict[str, Any] = {}
    for name, value in (pair for each in parts for pair in each.tweaks.items()):
        tweaks[name] = tweaks.get(name, {}) | value if isinstance(value, dict) else value
    return Variant(
        "together",
        ", ".join(each.title for each in parts),
        tweaks,
        tuple(word for each in parts for word in each.arguments),
        warm_up_seconds=max(each.warm_up_seconds for each in parts),
        edit=patches.combine(each.edit for each in parts),
        params={name: value for each in parts for name, value in each.params.items()},
        members=tuple(parts),
        is_later=all(each.is_later for each in parts),
        is_experiment=all(each.is_experiment for each in parts),
    )
