"""What holds the memory, and what would fit, in words."""

from trainprof.profiler.analysis.memory.blocks import UNEXPLAINED
from trainprof.profiler.analysis.memory.peak import Column
from trainprof.profiler.analysis.schema import Footprint, Memory, PeakLine, Report
from trainprof.profiler.units import size

_TOP_LINES = 3
_LEAST_GROWTH_SHARE = 0.001  # of the peak, in each iteration, for growth to be worth a mention


def describe_out_of_memory(report: Report) -> str | None:
    failure = report.memory.out_of_memory if report.memory else None
    return failure.message if failure else None


def list_footprints(memory: Memory | None) -> dict[str, Footprint]:
    if memory is None:
        return {}
    named = {"process": memory.process, "workers": memory.workers, "device": memory.device}
    return {name: each for name, each in named.items() if each is not None}


def describe_peaks(memory: Memory | None) -> str | None:
    peaks = []
    for name, each in list_footprints(memory).items():
        text = f"{name} {size(each.peak_bytes)}"
        if name == "device" and each.limit_bytes:
            text += f" of {size(each.limit_bytes)}"
        growth = each.growth_bytes_per_iteration
        if growth and growth > _LEAST_GROWTH_SHARE * each.peak_bytes:
            text += f" (+{size(growth)} an iteration)"
        peaks.append(text)
    return f"Peak memory: {', '.join(peaks)}." if peaks else None


def name_kind(kind: str, memory: Memory) -> str:
    if kind != UNEXPLAINED:
        return kind
    return "the rest" if memory.device else "the rest: Python, libraries and data"


def describe_tensor(line: PeakLine) -> str:
    shape = "" if line.shape is None else ("x".join(map(str, line.shape)) or "scalar")
    return f"{shape} {line.dtype or ''}".strip()


def describe_top_lines(memory: Memory | None) -> str | None:
    if memory is None:
        return None
    lines = [line for line in memory.peak_lines or [] if line.kind != UNEXPLAINED]
    if not lines:
        return None
    named = []
    for line in lines[:_TOP_LINES]:
        where = f" at {line.where}" if line.where else ""
        layer = f" in {line.layer}" if line.layer and memory.out_of_memory else ""
        named.append(f"{size(line.bytes)} {line.kind}{where}{layer}")
    when = "As it ran out" if memory.out_of_memory else "At an iteration's peak"
    return f"{when}, most is held by: {'; '.join(named)}."


def describe_fit(memory: Memory | None) -> str | None:
    if memory is None or (fit := memory.fit) is None:
        return None
    most = fit.largest_batch
    return (
        f"Memory is {size(fit.fixed_bytes)} and {size(fit.bytes_per_sample)} a sample, so a batch "
        f"of about {most.value:,.0f} ({most.low:,.0f} to {most.high:,.0f}) would fit."
    )


def list_remedies(memory: Memory | None) -> list[str]:
    cures = memory.out_of_memory.cures if memory and memory.out_of_memory else []
    return [f"{each.action}: that saves about {size(each.saved_bytes)}." for each in cures]


def describe_column(column: Column) -> str:
    lines = (f"{where}: {size(count)}" for where, count in column.lines)
    total = size(column.total_bytes)
    return "\n".join([f"{total}, the peak" if column.is_peak else total, *lines])
