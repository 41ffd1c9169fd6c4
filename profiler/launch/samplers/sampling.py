"""Keeps py-spy on the setup and on each trainer's loop, or has the trainers sample themselves."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from ...inside import protocol
from ...inside.protocol import ENOUGH_SAMPLES, SAMPLES_PER_SECOND
from ...store import folder as layout
from ...store.records import ReportWarning
from ..processes import is_alive
from .py_spy import FINISH_SECONDS, REFUSAL_REMEDY, PySpy, find_py_spy, find_remedy, is_refusal

_GENTLE_PER_SECOND = 25  # for the setup, and where no core is free
# A sample reads every process, at up to 2 ms each. So this is a tenth of the machine at most.
_READS_PER_CORE_SECOND = 50
# Each py-spy takes some of a core, and ranks are much alike.
_MOST_SAMPLED_RANKS = 8
_REINSTALL = "Run `pip install --upgrade --force-reinstall py-spy`."


class SamplingRate(NamedTuple):
    per_second: int
    follows_children: bool = True


class CoreUse(NamedTuple):
    """The cores that a job has on one machine, and what runs on them."""

    cores: float
    trainers: int = 1
    workers: int = 0
    busy_threads: int = 0  # torch's, where it computes on the CPU

    @property
    def most_per_second(self) -> int:
        affordable = _READS_PER_CORE_SECOND * self.cores / (self.trainers + self.workers)
        return max(1, min(SAMPLES_PER_SECOND, int(affordable)))


def choose_rehearsal_rate(core_use: CoreUse) -> SamplingRate:
    """Outside the window. These iterations give the forecast, so they must not be slowed."""
    most = SAMPLES_PER_SECOND if core_use.busy_threads < core_use.cores else _GENTLE_PER_SECOND
    return SamplingRate(min(core_use.most_per_second, most), follows_children=core_use.workers > 0)


def choose_window_rate(
    expected_ns: int | None, core_use: CoreUse, is_compared: bool = False
) -> SamplingRate:
    """With no core to spare, each sample holds up all of torch's threads, so few are taken."""
    if core_use.busy_threads < core_use.cores:
        return SamplingRate(core_use.most_per_second)
    if is_compared:  # A faster run would be sampled harder, and so lose some of its gain.
        return SamplingRate(min(core_use.most_per_second, _GENTLE_PER_SECOND), core_use.workers > 0)
    if expected_ns is None:
        return SamplingRate(min(core_use.most_per_second, SAMPLES_PER_SECOND // 2))
    wanted = max(_GENTLE_PER_SECOND, math.ceil(ENOUGH_SAMPLES * 1e9 / expected_ns))
    # Looking for children reads all of /proc ten times a second.
    return SamplingRate(
        min(core_use.most_per_second, wanted), follows_children=core_use.workers > 0
    )


class Sampling:
    def __init__(self, folder: Path) -> None:
        self.warnings: list[ReportWarning] = []
        self._folder = folder
        self._program = find_py_spy()
        self._setup: PySpy | None = None
        self._has_setup_failed = False
        self._loops: dict[tuple[int, str], PySpy] = {}  # by trainer and period
        self._ended: list[PySpy] = []
        self._told: set[int] = set()
        if self._program is None:
            self._fall_back("was not found", "Install it with `pip install py-spy`.")

    @property
    def is_idle(self) -> bool:
        return self._setup is None and not self._loops

    @property
    def steady_per_second(self) -> int | None:
        """The highest rate, while nothing is going on but the sampling of windows."""
        is_steady = self._setup is None and self._told >= {pid for pid, _ in self._loops}
        spies = list(self._loops.values())
        if not is_steady or not all(spy.is_wanted for spy in spies):
            return None
        return max((spy.per_second for spy in spies), default=None)

    def start_setup(self, pid: int) -> None:
        self._setup = self._start(pid, SamplingRate(_GENTLE_PER_SECOND), layout.SETUP_SAMPLES)

    def stop_setup(self) -> None:
        if self._setup is not None:
            self._setup.stop()

    def start_loop(self, pid: int, period: str, rate: SamplingRate) -> None:
        # A refused py-spy retries for a second, by when a short run may be over.
        if self._has_setup_failed and self._program is not None:
            self._has_setup_failed = False
            if find_remedy(self._program, pid) == REFUSAL_REMEDY:
                self._fall_back("may not attach here", REFUSAL_REMEDY)
        name = f"{pid}{layout.samples_suffix(period)}"
        has_room = sum(each == period for _, each in self._loops) < _MOST_SAMPLED_RANKS
        spy = self._start(pid, rate, name) if has_room else None
        if spy is not None:
            self._loops[pid, period] = spy
        elif period == protocol.WINDOW:
            self._tell_trainer(pid, "")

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
            if period == protocol.WINDOW and pid not in self._told and spy.is_attached:
                self._tell_trainer(pid, str(spy.per_second))
            if (succeeded := spy.poll()) is not None:
                self._ended.append(self._loops.pop((pid, period)))
                has_lost_window = not succeeded and period == protocol.WINDOW
                if has_lost_window and is_alive(pid) and not self.warnings:
                    advice = find_remedy(spy.program, pid) or _REINSTALL
                    self._fall_back("could not sample the window", advice)
        # Parsing takes a core for a while, so it waits until no loop is being sampled.
        while self._ended and not self._loops:
            self._ended.pop().save()

    def finish(self) -> None:
        """End every py-spy, giving it time to write."""
        try:
            self.stop_setup()
            for spy in self._loops.values():
                spy.stop()
            deadline = time.monotonic() + FINISH_SECONDS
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

    def _tell_trainer(self, pid: int, rate: str) -> None:
        """The trainer waits for this file, which gives py-spy's rate, or nothing if it is off."""
        self._told.add(pid)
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
