"""Keeps py-spy on the setup and on each trainer's loop, or has the trainers sample themselves."""

import time
from pathlib import Path

from ...inside import protocol
from ...store import folder as layout
from ...store.records import ReportWarning
from ..processes import is_alive
from .py_spy import REFUSAL_REMEDY, PySpy, find_py_spy, is_refusal, remedy
from .sampling_rate import SamplingRate

_SETUP_PER_SECOND = 25
# Each py-spy takes some of a core, and ranks are much alike.
_MOST_SAMPLED = 8
_FINISH_SECONDS = 3.0
_REINSTALL = "Run `pip install --upgrade --force-reinstall py-spy`."


class Sampling:
    def __init__(self, folder: Path) -> None:
        self.warnings: list[ReportWarning] = []
        self._folder = folder
        self._program = find_py_spy()
        self._setup: PySpy | None = None
        self._has_setup_failed = False
        self._loops: dict[tuple[int, str], PySpy] = {}  # by trainer and period
        self._ended: list[PySpy] = []
        self._answered: set[int] = set()
        if self._program is None:
            self._fall_back("was not found", "Install it with `pip install py-spy`.")

    @property
    def is_idle(self) -> bool:
        return self._setup is None and not self._loops

    @property
    def steady_per_second(self) -> int | None:
        """The highest rate, while nothing is going on but the sampling of windows."""
        is_steady = self._setup is None and self._answered >= {pid for pid, _ in self._loops}
        spies = list(self._loops.values())
        if not is_steady or not all(spy.is_wanted for spy in spies):
            return None
        return max((spy.per_second for spy in spies), default=None)

    def start_setup(self, pid: int) -> None:
        self._setup = self._start(pid, SamplingRate(_SETUP_PER_SECOND), layout.SETUP_SAMPLES)

    def stop_setup(self) -> None:
        if self._setup is not None:
            self._setup.stop()

    def start_loop(self, pid: int, period: str, rate: SamplingRate) -> None:
        # A refused py-spy retries for a second, by when a short run may be over.
        if self._has_setup_failed and self._program is not None:
            self._has_setup_failed = False
            if remedy(self._program, pid) == REFUSAL_REMEDY:
                self._fall_back("may not attach here", REFUSAL_REMEDY)
        name = f"{pid}{layout.samples_suffix(period)}"
        has_room = sum(each == period for _, each in self._loops) < _MOST_SAMPLED
        spy = self._start(pid, rate, name) if has_room else None
        if spy is not None:
            self._loops[pid, period] = spy
        elif period == protocol.WINDOW:
            self._answer(pid, "")

    def stop_loop(self, pid: int) -> None:
        for spy in self._loops.values():
            if spy.pid == pid:
                spy.stop()

    def poll(self) -> None:
        if self._setup is not None and (succeeded := self._setup.poll()) is not None:
            self._ended.append(self._setup)
            log, self._setup = self._setup.log, None
            self._has_setup_failed = not succeeded
            # Other failures may come from a command that is not Python yet.
            if not succeeded and is_refusal(log):
                self._fall_back("may not attach here", REFUSAL_REMEDY)
        for (pid, period), spy in list(self._loops.items()):
            if period == protocol.WINDOW and pid not in self._answered and spy.is_attached:
                self._answer(pid, str(spy.per_second))
            if (succeeded := spy.poll()) is not None:
                self._ended.append(self._loops.pop((pid, period)))
                if (
                    not succeeded
                    and period == protocol.WINDOW
                    and is_alive(pid)
                    and not self.warnings
                ):
                    advice = remedy(spy.program, pid) or _REINSTALL
                    self._fall_back("could not sample the window", advice)
        # Parsing takes a core for a while, which a window would feel.
        while self._ended and not self._loops:
            self._ended.pop().save()

    def finish(self) -> None:
        """End every py-spy, giving it time to write."""
        try:
            self.stop_setup()
            for spy in self._loops.values():
                spy.stop()
            deadline = time.monotonic() + _FINISH_SECONDS
            while not self.is_idle and time.monotonic() < deadline:
                self.poll()
                time.sleep(0.005)
        finally:
            for left in (self._setup, *self._loops.values(), *self._ended):
                if left is not None:
                    left.kill()
            self._setup = None
            self._loops.clear()
            self._ended.clear()

    def _start(self, pid: int, rate: SamplingRate, name: str) -> PySpy | None:
        if self._program is None:
            return None
        try:
            return PySpy(self._program, pid, self._folder / name, *rate)
        except OSError as error:
            self._fall_back(f"could not be started ({error.strerror})", _REINSTALL)
            return None

    def _answer(self, pid: int, rate: str) -> None:
        self._answered.add(pid)
        (self._folder / f"{pid}{protocol.ATTACHED_SUFFIX}").write_text(rate)

    def _fall_back(self, problem: str, advice: str) -> None:
        self._program = None
        if not self.warnings:
            message = (
                f"py-spy {problem}, so stacks were sampled inside the process, without its "
                f"DataLoader workers. {advice}"
            )
            self.warnings.append(ReportWarning("no-py-spy", message))
            (self._folder / protocol.NO_PY_SPY).touch()
