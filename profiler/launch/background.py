"""Writes the window's report while training goes on, in a process of the lowest priority."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from ..store.folder import REPORT
from .monitor import notify
from .processes import ending_with_parent


class BackgroundReport:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "BackgroundReport":
        return self

    def start(self) -> None:
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-m", "trainprof.cli", "report", "."],
                # `-m` imports from the working directory, where the user's files could shadow ours.
                cwd=self._folder,
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                preexec_fn=ending_with_parent(),
            )
            notify(f"Captured. Training goes on, and {self._folder / REPORT} is being written.")
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)
            if sys.platform == "linux":
                os.sched_setscheduler(self._process.pid, os.SCHED_IDLE, os.sched_param(0))

    def __exit__(self, *_: object) -> None:
        """The final report replaces this one, so there is no need to wait for it."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            for partial in self._folder.glob(f".*.{self._process.pid}"):
                partial.unlink()
