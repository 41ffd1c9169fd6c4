"""How the script ends: the error, if any, and the turns that its loops had left."""

from __future__ import annotations

import dis
import re
import sys
import traceback
from typing import Any

from .. import frames
from ..journal import Journal
from ..patches import Function, Patches
from .level import Level
from .nest import Nest
from .progress import Progress
from .skips import Skip

# What code raises on finding less than it expects, as it may after a skip or with poor metrics.
_GAP_ERRORS = (
    *(AssertionError, IndexError, ZeroDivisionError, StopIteration, FileNotFoundError),
    *(SystemExit, UnboundLocalError),
)
_WATCHED_NUMBERS = re.compile(r"Watched(Int|Float)|Remainder|rehearsal/watched\.py")
_MOST_MESSAGE_CHARACTERS = 300


def make_up_for_early_stop(progress: Progress, nest: Nest, level: Level) -> None:
    """A rehearsal's metrics mean nothing, so a stop for their sake is not the job's end."""
    if progress.first_cut_epoch is None or (turn := level.turn) is None or _has_met_limit(level):
        return
    if level.inner is None:
        # Only a loop with no epochs can stop so, and only in a turn with periodic work.
        if nest.levels[1].count or not level.find_kind(turn, level.find_pace()):
            return
    elif level.count < 2 and _has_met_limit(level.inner):
        return
    turns, is_own_end = level.count_turns_left(turn, by_loader=False)
    if turns:
        progress.count(Skip(level, turns, turn, progress.note))
        progress.note("unseen", reason="stopped" if is_own_end else "stopped-open", turns=turns)


def note_rest(progress: Progress, nest: Nest, ended: int, is_mid_turn: bool) -> None:
    """Note the turns that were never reached. The first `ended` levels have just begun a pass."""
    for number, level in enumerate(nest.levels[ended:]):
        if level.turn is not None and level.turns:
            turns, _ = level.count_turns_left(level.turn, by_loader=True)
            if number == 0 and not is_mid_turn:
                turns += 1
            if turns:
                Skip(level, turns, level.turn, progress.note, is_rest=True)


def is_first_chance(progress: Progress, nest: Nest) -> bool:
    """Whether the script could first notice the cuts now: the first cut pass or training ends."""
    top = next((level for level in nest.levels[::-1] if level.count), nest.levels[0])
    if top.turn is None or not top.count_turns_left(top.turn, by_loader=False)[0]:
        return True
    has_passes = bool(nest.loaders or progress.epochs)
    return has_passes and progress.first_cut_epoch == progress.epochs


def _has_met_limit(level: Level) -> bool:
    """Whether a count of steps or the time ran out in this turn, and not the script's patience."""
    limits = level.list_limits(level.find_pace(), level.turn.values) if level.turn else []
    for limit, turns in limits:
        if limit.is_on_time:
            if abs(turns) <= 1:
                return True
        elif turns == 0 and not limit.is_difference:
            histories = (level.histories[x] for x, _ in limit.terms if x in level.histories)
            if all(history.always_moves for history in histories):
                return True
    return False


class FailureWatcher:
    """Finds the error with which a script ends, even one that a launcher such as Hydra catches."""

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
        first_line = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
        text = first_line.partition(": ")[2][:_MOST_MESSAGE_CHARACTERS]
        return {
            "place": place or next(reversed(places), None),
            "message": f"{type(error).__name__}: {journal.hide(text)}".removesuffix(": "),
            "looks_like_a_gap": _looks_like_a_gap(error, text),
            "is_ours": bool(_WATCHED_NUMBERS.search("".join(traceback.format_exception(error)))),
        }


def _looks_like_a_gap(error: BaseException, text: str) -> bool:
    """Whether a skip might cause it: a missing item, the script's own check, or an unset name."""
    if isinstance(error, _GAP_ERRORS) or "NoneType" in text:
        return True
    if isinstance(error, KeyError):
        return text[:1] not in "'\""  # A missing number is a gap, and a missing word is a mistake.
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or not frames.is_user_file((code := last.tb_frame.f_code).co_filename):
        return False
    instructions = list(dis.get_instructions(code))
    if isinstance(error, NameError):  # such as a best model that was never set
        return any(x.opname.startswith("STORE") and x.argval == error.name for x in instructions)
    return any(x.offset == last.tb_lasti and x.opname == "RAISE_VARARGS" for x in instructions)
