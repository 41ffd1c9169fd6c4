"""Records the memory and CPU time of trainers and their workers, from outside them."""

from pathlib import Path

import psutil


class UsageRecorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def poll(self, trainers: dict[int, list[psutil.Process]], is_captured: bool) -> None:
        """Take a reading if one is due. `trainers` maps each one's pid to its workers."""

    def finish(self) -> None:
        """Write what is left."""
