"""The device's use in words."""

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.compute.critical_path import (
    HOST,
    CriticalPath,
    Work,
    find_critical_path,
)
from trainprof.profiler.analysis.schema import Device, Ratio
from trainprof.profiler.units import duration, factor, percent

from .palette import PAGE_COLOURS

_WHAT_IFS = {
    "no-loader-wait": "batches were ready",
    "no-host-sync": "the host did not wait for reads",
    "pinned-copies": "copies overlapped compute",
    "graph-model": "forward and backward were CUDA graphs",
    "graph-step": "the whole step was one CUDA graph",
    "mixed-precision": "fp32 kernels ran in 16 bits",
    "hidden-communication": "collectives overlapped compute",
}
CURES = {
    "no-loader-wait": "More loader workers",
    "no-host-sync": "Read values only when they are reported",
    "pinned-copies": "Pin the batches, and copy without blocking",
    "graph-model": 'Compile with mode="reduce-overhead"',
    "graph-step": "Capture the step with torch.cuda.graph",
    "mixed-precision": "Autocast",
    "hidden-communication": "Start each exchange earlier",
}
_LEAST_GAIN = 1.05  # worth a place in the terminal
_MOST_IN_A_LINE = 2

_WORK_NAMES = {
    "data": "loading",
    "compute": "the rest of compute",
    "kernel": "kernels",
    "memcpy": "copies",
    "stall": "unexplained delay",
}
# Compute's parts are shades of its colour.
_WORK_COLOURS = {
    **PAGE_COLOURS,
    "forward": "#7fb8d8",
    "backward": "#3f95c5",
    "optimizer": "#b5d6e9",
    "to device": "#8e7cc3",
    "kernel": PAGE_COLOURS["compute"],
    "compute": "#5f7f92",
    "memcpy": "#8e7cc3",
}


def describe_device(device: Device | None) -> list[str]:
    lines = (describe_use(device), _describe_gains(device)) if device else ()
    return [line for line in lines if line]


def list_what_ifs(device: Device) -> list[tuple[str, str, Ratio]]:
    """The id, words and gain of each that the trace can answer, the largest gain first."""
    known = [(name, _WHAT_IFS[name], gain) for name, gain in device.what_if.items() if gain]
    return sorted(known, key=lambda row: -row[2].value)


def find_path(analysis: Analysis) -> CriticalPath | None:
    return find_critical_path(analysis.measured, analysis.costs)


def describe_path(path: CriticalPath) -> str:
    return (
        f"This chain of work decided the length of a typical step, {duration(path.seconds)}. "
        f"The host has {percent(path.host_share)} of it. "
        "Shortening anything that is not on the chain gains nothing."
    )


def name_work(work: Work) -> str:
    name = _WORK_NAMES.get(work.kind, work.kind)
    return f"{name} on {'the host' if work.lane == HOST else work.lane}"


def colour_work(work: Work) -> str:
    return _WORK_COLOURS.get(work.kind, PAGE_COLOURS["other"])


def _describe_gains(device: Device) -> str:
    # The whole step's graph holds the model's, so the two would say nearly the same.
    rows = [row for row in list_what_ifs(device) if row[0] != "graph-model"]
    gains = [
        f"{factor(gain.value)}x as fast if {words}"
        for _, words, gain in rows[:_MOST_IN_A_LINE]
        if gain.value >= _LEAST_GAIN
    ]
    if gains:
        return f"Replayed, a step is {', and '.join(gains)}."
    return f"No replayed change makes a step {factor(_LEAST_GAIN)}x as fast." if rows else ""


def describe_use(device: Device) -> str:
    name = device.name or "The device"
    if device.busy_seconds is None or not device.span_seconds:
        return f"{name} was used. How busy it was needs a trace of its kernels."
    text = f"{name} was busy for {percent(device.busy_seconds / device.span_seconds)} of the trace."
    if device.idle_seconds and (idle := device.idle_seconds_by_phase):
        worst = max(idle, key=idle.__getitem__)
        text += f" {percent(idle[worst] / device.idle_seconds)} of its idle time came from {worst}."
    return text
