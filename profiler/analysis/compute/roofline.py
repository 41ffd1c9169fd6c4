"""The most that the machine can do: its rate of arithmetic in each precision, and of memory."""

from dataclasses import dataclass

from ...store.rates import read_rates
from ...traces.gpu_rates import find_peaks
from ..measured import MeasuredProcess


@dataclass(frozen=True)
class Roofline:
    flops_per_second: dict[str, float]  # by precision
    bytes_per_second: float
    threads: int | None  # None for a device


def find_roofline(measured: MeasuredProcess) -> Roofline | None:
    process, traced = measured.process, measured.traced
    if traced and len(traced.trace.device):
        card = find_peaks(process.facts.get("device_name") or traced.trace.device_name)
        if card:
            return Roofline(card.flops_per_second, card.bytes_per_second, None)
    if (rates := read_rates(process.stem.parent)) is None:
        return None
    threads = rates.peak.threads if process.facts.get("devices", ["cpu"]) == ["cpu"] else None
    return Roofline(rates.peak.flops_per_second, rates.peak.bytes_per_second, threads)
