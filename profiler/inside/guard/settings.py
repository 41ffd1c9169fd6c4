"""What the guard lets through. The launcher passes it on through the environment."""

from __future__ import annotations

import json
from typing import NamedTuple

GUARD_VARIABLE = "TRAINPROF_GUARD"
NATIVE = "native"  # `--allow native`
UNCONFINED = (
    "this system cannot confine what native code and other programs write. That takes macOS, or "
    "Linux 5.9 with seccomp and ptrace allowed. To run all the same, add --allow native"
)


class GuardSettings(NamedTuple):
    scratch: str  # takes every file that the job writes
    notes: str  # the launch's folder
    writable: list[str]  # folders that are written for real
    caches: list[str]  # patterns for the start of a cache's own entries, also written for real
    allowed: list[str]  # hosts and programs
    started_ns: int  # by the time of day
    temporary: str = ""  # a real folder for temporary files, where there is no supervisor
    patched: tuple[str, ...] = ()  # source files of which scratch space holds another version
    py_spy: str | None = None

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str) -> GuardSettings:
        return cls(**json.loads(text))
