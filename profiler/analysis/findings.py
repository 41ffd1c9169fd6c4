"""The report's records of advice."""

from typing import Any

from msgspec import Struct


class Ratio(Struct, frozen=True):
    """A speed-up with its range. Above 1 is faster."""

    value: float
    low: float
    high: float


class Finding(Struct, frozen=True):
    id: str
    title: str
    where: str | None
    evidence: str
    fix: str
    params: dict[str, Any]
    speedup: Ratio | None


class Plan(Struct, frozen=True):
    findings: list[str]
    speedup: Ratio
