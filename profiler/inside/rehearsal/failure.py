"""Finds the error with which a script ends, even one that a launcher such as Hydra catches."""

from __future__ import annotations

import dis
import re
import sys
import traceback
from typing import Any

from .. import frames
from ..journal import Journal
from ..patches import Function, Patches

# What code raises on finding less than it expects, as it may after a skip or with poor metrics.
_GAPS = (AssertionError, IndexError, ZeroDivisionError, StopIteration, FileNotFoundError)
_OUR_NUMBERS = re.compile(r"Watched(Int|Float)|Remainder|rehearsal/watched\.py")
_MOST_CHARACTERS = 300


class Failure:
    def __init__(self) -> None:
        self._exit: tuple[BaseException, tuple[str, int] | None] | None = None

    def install(self, patches: Patches) -> None:
        def make_wrapper(original: Function) -> Function:
            def wrapper(status: Any = None, /) -> Any:
                if status not in (None, 0):
                    place = frames.find_users_line(sys._getframe())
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
        return {
            "place": place or next(reversed(places), None),
            "message": f"{type(error).__name__}: {journal.hide(text)}".removesuffix(": "),
            "looks_like_a_gap": _looks_like_a_gap(error, text),
            "is_ours": _OUR_NUMBERS.search("".join(traceback.format_exception(error))) is not None,
        }


def _looks_like_a_gap(error: BaseException, text: str) -> bool:
    """Or like a check of the script's own, or a use of a best model that was never set."""
    if isinstance(error, (*_GAPS, SystemExit, UnboundLocalError)) or "NoneType" in text:
        return True
    if isinstance(error, KeyError):
        return text[:1] not in "'\""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or not frames.is_user_file((code := last.tb_frame.f_code).co_filename):
        return False
    steps = list(dis.get_instructions(code))
    if isinstance(error, NameError):
        return any(x.opname.startswith("STORE") and x.argval == error.name for x in steps)
    return any(x.offset == last.tb_lasti and x.opname == "RAISE_VARARGS" for x in steps)
