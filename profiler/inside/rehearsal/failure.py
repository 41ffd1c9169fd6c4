"""Finds the error with which a script ends, even one that a launcher such as Hydra catches."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from .. import frames
from ..journal import Journal
from ..patches import Function, Patches
from .watched import Remainder, WatchedFloat, WatchedInt

# What code raises on finding less than it expects, as it may after a skip.
_LOOKS_LIKE_A_GAP = (AssertionError, IndexError, ZeroDivisionError, StopIteration)
_MOST_CHARACTERS = 300


class Failure:
    def __init__(self) -> None:
        self._exit: tuple[BaseException, tuple[str, int] | None] | None = None

    def install(self, patches: Patches) -> None:
        def make_wrapper(original: Function) -> Function:
            def wrapper(status: Any = None, /) -> Any:
                if status not in (None, 0):
                    places = (
                        (x.f_code.co_filename, x.f_lineno) for x in frames.walk(sys._getframe())
                    )
                    place = next((each for each in places if frames.is_user_file(each[0])), None)
                    self._exit = sys.exc_info()[1] or SystemExit(status), place
                return original(status)

            return wrapper

        patches.wrap("sys:exit", make_wrapper)

    def describe(self, journal: Journal) -> dict[str, object] | None:
        """The fields of a `failure` note, if the script is ending with an error."""
        error, place = self._exit or (None, None)
        error = getattr(sys, "last_value", None) or error
        if error is None or isinstance(error, KeyboardInterrupt):
            return None
        places = [(x.f_code.co_filename, n) for x, n in traceback.walk_tb(error.__traceback__)]
        place = next((each for each in places[::-1] if frames.is_user_file(each[0])), place)
        text = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
        text = text.partition(": ")[2][:_MOST_CHARACTERS]
        is_missing_number = isinstance(error, KeyError) and text[:1] not in "'\""
        return {
            "place": place or next(reversed(places), None),
            "message": f"{type(error).__name__}: {journal.hide(text)}".removesuffix(": "),
            "looks_like_a_gap": isinstance(error, _LOOKS_LIKE_A_GAP) or is_missing_number,
            "is_ours": any(x.__name__ in text for x in (WatchedInt, WatchedFloat, Remainder)),
        }
