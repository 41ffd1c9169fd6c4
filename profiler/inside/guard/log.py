"""What any process under the guard tells the launcher, whether it trains or not."""

from __future__ import annotations

import contextlib
import posix
import sys
import time
from typing import NoReturn

from .. import frames, protocol
from ..hiding.messages import describe_error
from ..journal import Journal

Place = tuple[str, int]
_KILL_WAIT_SECONDS = 10  # for the launcher, which sees the note and kills the job


class GuardLog:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written: set[object] = set()

    def note_skipped(self, what: str) -> None:
        """Work that the real job does, and whose time this run will not show."""
        self._note(protocol.SKIPPED, what, _find_users_line())

    def note_denied(self, reason: str) -> None:
        """The script goes on. If it then fails, this may be why."""
        self._note(protocol.DENIED, reason, None)

    def note_finished(self, next_program: str) -> None:
        self._note(protocol.FINISHED, next_program, None)

    def note_waited(self, seconds: float) -> None:
        self._note(protocol.WAITED, f"{seconds:.3f}", None)

    def note_ended(self, reason: str, place: Place | None) -> None:
        self._note(protocol.REFUSED, reason, place)

    def end_run(self, reason: str) -> NoReturn:
        """Wait to be killed. The script could catch an exception, and find another way."""
        try:
            self.note_ended(reason, _find_users_line())
            time.sleep(_KILL_WAIT_SECONDS)
        finally:
            posix._exit(1)

    def end_for_fault(self, error: Exception) -> NoReturn:
        self.end_run(describe_fault(error))

    def _note(self, event: str, detail: str, place: Place | None) -> None:
        """Write at once, since the process may be killed, but never the same thing twice."""
        if (event, detail) not in self._written:
            self._written.add((event, detail))
            journal = Journal(self._folder)  # This may be a forked child, with a file of its own.
            journal.note("trial", event=event, detail=detail, place=place)
            with contextlib.suppress(OSError):
                journal.flush()


def describe_fault(error: Exception) -> str:
    return f"trainprof itself failed ({describe_error(error)})"


def _find_users_line() -> Place | None:
    """An upload's thread may have none. The main thread then shows how far the script had got."""
    import threading

    tops = (sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0))
    return next(filter(None, map(frames.find_users_line, tops)), None)
