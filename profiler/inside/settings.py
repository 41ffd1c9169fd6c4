"""What to capture. The launcher passes it to the user's processes through the environment."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

VARIABLE = "TRAINPROF_CAPTURE"


class CaptureSettings(NamedTuple):
    folder: str
    launcher_pid: int
    window_start: int = 10
    window_stop: int | None = 50  # None: when the first epoch ends
    stop: bool = False
    trace: bool | None = None  # None: wherever it leaves later iterations undisturbed
    assignments: tuple[tuple[str, str], ...] = ()  # (phase, function)
    tweaks: dict[str, Any] | None = None  # of a trial, which is seeded too
    preview: bool = False
    cuts_validation: bool = True  # in a preview
    keep_text: bool = False

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> CaptureSettings:
        return cls(**json.loads(text))
