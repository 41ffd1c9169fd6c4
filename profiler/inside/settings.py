"""What to capture. The launcher passes it to the user's processes through the environment."""

from __future__ import annotations

import json
from typing import NamedTuple

from .rehearsal.settings import RehearsalSettings

VARIABLE = "TRAINPROF_CAPTURE"


class CaptureSettings(NamedTuple):
    folder: str
    launcher_pid: int
    window_start: int = 10
    window_stop: int | None = 50  # None: when the first epoch ends
    stop: bool = False
    trace: bool | None = None  # None: wherever it leaves later iterations undisturbed
    assignments: tuple[tuple[str, str], ...] = ()  # (phase, function)
    is_seeded: bool = False  # as the runs of `tune` and `try` are
    rehearsal: RehearsalSettings | None = None  # of a preview or a trial
    keep_text: bool = False

    @property
    def samples_whole_job(self) -> bool:
        """A trial is sampled in its window alone."""
        return self.rehearsal is not None and self.rehearsal.trial is None

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> CaptureSettings:
        settings = cls(**json.loads(text))
        rehearsal = settings.rehearsal and RehearsalSettings.decode(settings.rehearsal)
        return settings._replace(rehearsal=rehearsal)
