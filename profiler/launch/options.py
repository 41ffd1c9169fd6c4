"""What the user asks of a capture, checked before anything starts."""

import math
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import ProfilerError
from ..inside.phases import PHASES
from ..inside.rehearsal.settings import RehearsalSettings

if TYPE_CHECKING:
    from .guard import Guard

DEFAULT_WINDOW = "10:50"
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Options:
    window: tuple[int, int | None] = (10, 50)  # A stop of None is the end of the first epoch.
    stop: bool = False
    trace: bool | None = None
    source: bool = True
    assignments: tuple[tuple[str, str], ...] = ()
    guard: "Guard | None" = None  # `stop` needs one
    is_seeded: bool = False  # as the runs of `tune` and `try` are
    rehearsal: RehearsalSettings | None = None  # needs `stop`
    keep_text: bool = False  # Nothing that is stored is hidden.


def parse_window(text: str) -> tuple[int, int | None]:
    if text.strip().lower() == "epoch":
        return 0, None
    match = re.fullmatch(r"\s*([0-9]+)\s*:\s*([0-9]+)\s*", text)
    if match is None or int(match[1]) >= int(match[2]):
        raise ProfilerError(
            f"{text!r} is not a window. Give START:STOP with START below STOP, such as "
            f"{DEFAULT_WINDOW}, or the word epoch."
        )
    return int(match[1]), int(match[2])


def parse_assignments(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    assignments = []
    for text in texts:
        phase, _, function = (part.strip() for part in text.partition("="))
        function = function.replace(".py:", ".").replace(":", ".").removesuffix("()")
        if phase not in PHASES or not all(map(str.isidentifier, function.split("."))):
            raise ProfilerError(
                f"{text!r} does not assign a function to a phase. Give PHASE=FUNCTION, such as "
                f"data=get_batch, where PHASE is one of {', '.join(PHASES)}."
            )
        assignments.append((phase, function))
    return tuple(assignments)


def parse_arguments(option: str, texts: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """Split each text into words, as a shell would."""
    parsed = []
    for text in texts:
        try:
            parsed.append(tuple(shlex.split(text)))
        except ValueError as error:
            message = f"Cannot read {option} {text!r}: {error}. Check its quotes."
            raise ProfilerError(message) from error
        if not parsed[-1]:
            message = f"{option} is empty. Give it flags of the script's, in one quoted word."
            raise ProfilerError(message)
    return tuple(parsed)


def parse_budget(text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(|s|m|min|h)\s*", text)
    if match is None or not 0 < float(match[1]) < math.inf:
        raise ProfilerError(f"{text!r} is not a budget. Give a time, such as 90s, 10m or 1h.")
    return float(match[1]) * _SECONDS_IN[match[2]]
