"""What fp32 kernels would take at the card's 16-bit rates."""

from collections.abc import Callable

import numpy as np

from ..events import Kind
from ..flops import GRAPH_LAUNCH, Floats, count_work
from ..gpu_rates import Peaks, find_peaks
from ..intervals import Mask, pick
from ..precision import match_format, match_matrix_kernels
from .graph import Durations, Graph

_HALF = r"Half|half|[bB][fF]loat16|[bf]p?f?16"
# Autocast casts an input and a weight for a product, and casts their gradients back.
_MOST_CASTS = 2
_MOST_FIXED_NS = 5000  # An empty kernel takes less on any card.


def plan_mixed_precision(graph: Graph) -> Callable[[Durations, float], None] | None:
    """None for a card with no published rates, or if no kernel's precision can be told.

    At best a product keeps its share of the roofline and every other kernel moves half the bytes.
    At worst a product gains no more than its halved bytes, the rest stay in fp32, and the host
    has casts to launch.
    """
    trace, rows = graph.trace, graph.streams.rows
    peaks = find_peaks(trace.device_name)
    if peaks is None:
        return None
    work = count_work(trace)
    launchers = pick(trace.runtime_parents, graph.streams.calls)
    owners = pick(work.owner, launchers)
    flops, moved_bytes = (
        np.append(each, np.nan)[owners] for each in (work.flops, work.moved_bytes)
    )
    precision = np.append(work.precision, np.array([None]))[owners]

    in_graph = np.append(trace.match(trace.runtime, GRAPH_LAUNCH), False)[graph.streams.calls]
    in_model = in_graph | graph.match_launched(graph.match_stretches("forward", "backward"))
    in_model &= graph.streams.events.kind == Kind.KERNEL
    products = in_model & (match_matrix_kernels(trace)[rows] | (flops > 0))
    half = trace.match(graph.streams.events, _HALF) | match_format(trace, "half")[rows]
    half |= (precision == "fp16") | (precision == "bf16")
    tf32 = match_format(trace, "tf32")[rows] | (precision == "tf32")
    single = ~half & (tf32 | match_format(trace, "fp32")[rows] | (precision == "fp32"))
    recorded_ns = graph.recorded.device_ns
    if not (products & (half | single)).any():
        return None
    if recorded_ns[products & half].sum() > recorded_ns[products & single].sum():
        return lambda _durations, _doubt: None  # What is left in fp32 is there on purpose.

    products &= single
    rest = in_model & ~products & ~half & (single | np.equal(precision, np.array(None)))
    ratio = _compare_rooflines(peaks, tf32, flops, moved_bytes)
    best = np.where(products, ratio, np.where(rest, 0.5, 1.0))
    worst = np.where(products, np.maximum(ratio, 0.5), 1.0)
    # The shortest kernel shows what a kernel costs whatever it does.
    fixed_ns = recorded_ns[graph.streams.events.kind == Kind.KERNEL].min(initial=_MOST_FIXED_NS)
    casting = graph.launches[products & ~in_graph] - 1
    casts = _MOST_CASTS * np.bincount(casting, minlength=len(graph.label))
    launching = np.unique(graph.launches[in_model]) - 1

    def edit(durations: Durations, doubt: float) -> None:
        variable_ns = np.maximum(durations.device_ns - fixed_ns, 0)
        durations.device_ns -= variable_ns * (1 - best - doubt * (worst - best))
        # A cast costs the host what any launch does.
        durations.host_ns += doubt * casts * np.median(durations.host_ns[launching])

    return edit


def _compare_rooflines(peaks: Peaks, tf32: Mask, flops: Floats, moved_bytes: Floats) -> Floats:
    """The least time in 16 bits over the least time now. Without shapes, arithmetic bounds both."""
    rates = peaks.flops_per_second
    rate = np.where(tf32, rates.get("tf32", rates["fp32"]), rates["fp32"])
    known = (flops > 0) & (moved_bytes > 0)
    flops, memory_seconds = np.where(known, flops, 1), np.where(known, moved_bytes, 0)
    memory_seconds = memory_seconds / peaks.bytes_per_second
    after = np.maximum(flops / rates["fp16"], memory_seconds / 2)
    ratio: Floats = after / np.maximum(flops / rate, memory_seconds)
    return ratio
