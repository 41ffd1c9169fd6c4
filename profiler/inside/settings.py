"""What to capture. The launcher passes it to the user's processes through the environment."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

VARIABLE = "TRAINPROF_CAPTURE"


class TrialSettings(NamedTuple):
    """A run under the file guard, perhaps with something changed."""

    scratch: str  # takes every file that it writes
    writable: list[str]  # folders that are written for real
    is_confined: bool  # the kernel denies every write that the overlay does not see
    tweaks: dict[str, Any]
    patched: tuple[str, ...] = ()  # source files of which the scratch space holds another version
    is_seeded: bool = True  # Trials are compared with one another. A preview is not.


class CaptureSettings(NamedTuple):
    folder: str
    launcher_pid: int
    window_start: int = 10
    window_stop: int | None = 50  # None: when the first epoch ends
    stop: bool = False
    trace: bool | None = None  # None: wherever it leaves later iterations undisturbed
    assignments: tuple[tuple[str, str], ...] = ()  # (phase, function)
    keep_before_ns: int | None = None  # files older than this time of day are kept if replaced
    trial: TrialSettings | None = None
    preview: bool = False
    cuts_validation: bool = True  # in a preview
    keep_text: bool = False

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> CaptureSettings:
        settings = cls(**json.loads(text))
        return settings._replace(trial=settings.trial and TrialSettings(*settings.trial))
