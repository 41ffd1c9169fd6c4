"""What the user asks of a capture, checked before anything starts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import ProfilerError
from ..inside.protocol import PHASES

if TYPE_CHECKING:
    from .guard import Guard

DEFAULT_WINDOW = "10:50"


@dataclass(frozen=True)
class Options:
    window: tuple[int, int | None] = (10, 50)  # a stop of None is the end of the first epoch
    stop: bool = False
    trace: bool | None = None
    source: bool = True
    assignments: tuple[tuple[str, str], ...] = ()
    guard: "Guard | None" = None  # `stop` needs one
    tweaks: dict[str, Any] | None = None  # Only a trial has these, if only an empty set.
    preview: bool = False  # needs `stop`
    cuts_validation: bool = True  # in a preview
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
