"""How the device was used, and how the ranks differ, in words."""

from typing import NamedTuple

from trainprof.profiler.analysis.compute.critical_path import HOST, CriticalPath, PathWork
from trainprof.profiler.analysis.schema import Device, Rank, Ratio
from trainprof.profiler.units import duration, factor, percent

# By id: what the replay assumes, and the change that would bring that about.
_WHAT_IFS = {
    "no-loader-wait": ("batches were ready", "More loader workers"),
    "no-host-sync": ("the host did not wait for reads", "Read values only when they are reported"),
    "pinned-copies": ("copies overlapped compute", "Pin the batches, and copy without blocking"),
    "graph-model": ("forward and backward were CUDA graphs", 'Compile with mode="reduce-overhead"'),
    "graph-step": ("the whole step was one CUDA graph", "Capture the step with torch.cuda.graph"),
    "mixed-precision": ("fp32 kernels ran in 16 bits", "Autocast"),
    "hidden-communication": ("collectives overlapped compute", "Start each exchange earlier"),
}
_LEAST_GAIN = 1.05  # worth a place in the terminal
_MOST_GAINS = 2

_WORK_NAMES = {
    "data": "loading",
    "compute": "the rest of compute",
    "kernel": "kernels",
    "memcpy": "copies",
    "stall": "unexplained delay",
}


class WhatIf(NamedTuple):
    id: str
    assumption: str
    remedy: str
    gain: Ratio


def describe_device(device: Device | None) -> list[str]:
    lines = (describe_use(device), _describe_gains(device)) if device else ()
    return [line for line in lines if line]


def list_what_ifs(device: Device) -> list[WhatIf]:
    """The what-ifs that the trace can answer, the largest gain first."""
    known = [WhatIf(name, *_WHAT_IFS[name], gain) for name, gain in device.what_if.items() if gain]
    return sorted(known, key=lambda each: -each.gain.value)


def describe_path(path: CriticalPath) -> str:
    return (
        f"This chain of work decided the length of a typical step, {duration(path.seconds)}. "
        f"The host has {percent(path.host_share)} of it. "
        "Shortening anything that is not on the chain gains nothing."
    )


def name_work(work: PathWork) -> str:
    name = _WORK_NAMES.get(work.kind, work.kind)
    return f"{name} on {'the host' if work.lane == HOST else work.lane}"


def _describe_gains(device: Device) -> str:
    # The whole step's graph holds the model's, so the two would say nearly the same.
    rows = [row for row in list_what_ifs(device) if row.id != "graph-model"]
    gains = [
        f"{factor(row.gain.value)}x as fast if {row.assumption}"
        for row in rows[:_MOST_GAINS]
        if row.gain.value >= _LEAST_GAIN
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


def describe_ranks(ranks: list[Rank]) -> str | None:
    timed = [each for each in ranks if each.window.seconds and each.window.iterations]
    if len(timed) < 2:
        return None
    lengths = [each.window.seconds / each.window.iterations for each in timed]
    text = f"{len(ranks)} ranks take {duration(min(lengths))} to {duration(max(lengths))}"
    text += " an iteration."
    waits = {
        each.rank: each.communication_seconds / each.window.seconds
        for each in timed
        if each.communication_seconds is not None
    }
    if len(waits) > 1 and any(waits.values()):
        least, most = min(waits, key=waits.__getitem__), max(waits, key=waits.__getitem__)
        own = {
            x.rank: x.window.seconds / x.window.iterations * (1 - waits.get(x.rank, 0))
            for x in timed
        }
        slowest = max(own, key=own.__getitem__)
        text += (
            f" Rank {slowest} is the slowest, with {duration(own[slowest])} of work of its own."
            f" Communication takes from {percent(waits[least])} (rank {least}) "
            f"to {percent(waits[most])} (rank {most})."
        )
    return text
