"""What holds the memory, and what would fit, in words."""

from trainprof.profiler.analysis.memory.blocks import KINDS, UNEXPLAINED
from trainprof.profiler.analysis.memory.peak import Column
from trainprof.profiler.analysis.schema import Memory, PeakLine
from trainprof.profiler.units import size

KIND_COLOURS = dict(
    zip(KINDS, ("#999999", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00"), strict=True)
)

_TOP_LINES = 3


def name_kind(kind: str, memory: Memory) -> str:
    if kind != UNEXPLAINED:
        return kind
    return "the rest" if memory.device else "the rest: Python, libraries and data"


def describe_tensor(line: PeakLine) -> str:
    shape = "x".join(map(str, line.shape)) or "scalar" if line.shape is not None else ""
    return f"{shape} {line.dtype or ''}".strip()


def describe_top_lines(memory: Memory | None) -> str | None:
    lines = [x for x in (memory.peak_lines or [] if memory else []) if x.kind != UNEXPLAINED]
    if memory is None or not lines:
        return None
    named = (
        f"{size(x.bytes)} {x.kind}"
        + f" at {x.where}" * bool(x.where)
        + f" in {x.layer}" * bool(x.layer and memory.out_of_memory)
        for x in lines[:_TOP_LINES]
    )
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


def list_cures(memory: Memory | None) -> list[str]:
    cures = memory.out_of_memory.cures if memory and memory.out_of_memory else []
    return [f"{each.action}: that saves about {size(each.saved_bytes)}." for each in cures]


def describe_column(column: Column) -> str:
    lines = (f"{where}: {size(count)}" for where, count in column.lines)
    return "\n".join([size(column.total_bytes) + ", the peak" * column.is_peak, *lines])
