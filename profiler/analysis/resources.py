"""The report's records of memory and of time per module."""

from msgspec import Struct


class Memory(Struct, frozen=True):
    peak_bytes: int | None


class ModuleTime(Struct, frozen=True):
    name: str
