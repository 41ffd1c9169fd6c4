"""The changes that a replay can try. Each edits the durations of a graph.

A trace cannot tell everything about a change. So each has a best and a worst case, and takes a
`doubt` that runs from 0 at the best to 1 at the worst. The likely case is halfway.
"""

from collections.abc import Callable

import numpy as np

from ..events import GRAPH_LAUNCH, Kind
from ..flops import count_work
from ..gpu_rates import Peaks, find_peaks
from ..intervals import Floats, Ints, Mask, pick, pick_flags
from ..precision import match_format, match_matrix_kernels
from ..runtime import find_callers, find_uploaders, match_uploads
from .graph import ACCUMULATION, Durations, Graph
from .waits import PROMPT_NS, find_reads

Edit = Callable[[Durations, float], None]

# The most that launching a CUDA graph costs the host for each kernel in it.
_GRAPH_NODE_NS = 2000
# What a graphed callable costs the host, counted in eager launches. No pair of real runs has
# checked these, so the range runs from half as much to twice.
_LAUNCHES_PER_GRAPH, _LAUNCHES_PER_WEIGHT = 3, 0.1
_LOSS_OPERATOR = r"[Ll]oss|cross_entropy|LogSoftmaxBackward"
_HALF_KERNEL = r"Half|half|[bB][fF]loat16|[bf]p?f?16"
# Autocast casts an input and a weight for a product, and casts their gradients back.
_MOST_CASTS_PER_PRODUCT = 2
_MOST_FIXED_NS = 5000  # An empty kernel takes less on any card.


def _plan_no_loader_wait(graph: Graph) -> Edit | None:
    """The loading moves to workers. At best they have cores of their own; at worst the loop's."""
    loading = graph.match_stretches("data")
    if not loading.any():
        return None
    in_steps = np.zeros(len(loading), bool)
    for first, last in graph.steps.tolist():
        in_steps[first:last] = True

    def edit(durations: Durations, doubt: float) -> None:
        host_ns = durations.host_ns
        moved_ns, left_ns = host_ns[in_steps & loading].sum(), host_ns[in_steps & ~loading].sum()
        host_ns[loading] = 0
        # On a shared core the loop runs at half speed for as long as both have work.
        host_ns *= 1 + doubt * min(moved_ns, left_ns) / max(left_ns, 1)

    return edit


def _plan_no_host_sync(graph: Graph) -> Edit:
    """At worst the reads stay that decide an `if`, since the host cannot go on without them."""
    trace = graph.trace
    reads = find_reads(trace)
    deciding = trace.match(trace.operators, "is_nonzero|equal|allclose")[reads]
    every, plain = _match_waits_of(graph, reads), _match_waits_of(graph, reads[~deciding])

    def edit(durations: Durations, doubt: float) -> None:
        durations.waiting[every if doubt < 1 else plain] = False

    return edit


def _plan_pinned_copies(graph: Graph) -> Edit:
    """The host waits for no upload. At worst the copies still take their turn on the stream."""
    waits = _match_waits_of(graph, find_uploaders(graph.trace))
    copies = match_uploads(graph.trace)[graph.streams.rows]

    def edit(durations: Durations, doubt: float) -> None:
        durations.waiting[waits] = False
        # A long delay before a copy is the staging of pageable memory.
        durations.latency_ns[copies] = np.minimum(durations.latency_ns[copies], PROMPT_NS)
        durations.gap_ns[copies] = np.minimum(durations.gap_ns[copies], PROMPT_NS)
        durations.hidden_ns.append(durations.device_ns * copies)
        durations.device_ns[copies] *= doubt

    return edit


def _plan_hidden_communication(graph: Graph) -> Edit | None:
    """At worst each step's last collective stays, since no compute is left to hide it behind."""
    collectives = graph.streams.events.kind == Kind.COMMUNICATION
    if not collectives.any():
        return None
    but_last = collectives.copy()
    for step in range(len(graph.steps)):
        own = but_last[graph.find_step_events(step)]
        own[np.flatnonzero(own)[-1:]] = False
    threads = graph.streams.events.thread
    queues = [collectives & (threads == thread) for thread in np.unique(threads[collectives])]

    def edit(durations: Durations, doubt: float) -> None:
        durations.hidden_ns += [durations.device_ns * queue for queue in queues]
        durations.device_ns[collectives if doubt < 1 else but_last] = 0

    return edit


def _plan_graph_model(graph: Graph) -> Edit | None:
    """The loss stays outside the graphs, and autograd still hands each parameter its gradient.

    Each graph also costs the host about as much as a few eager kernels: `make_graphed_callables`
    copies the inputs into static ones, goes through an autograd function, and detaches each output.
    """
    trace = graph.trace
    if trace.match(trace.runtime, GRAPH_LAUNCH).any():
        return lambda _durations, _doubt: None
    outside = trace.find(trace.operators, f"{ACCUMULATION}|{_LOSS_OPERATOR}")
    eager = outside.merge().holds(graph.instants_ns[:-1])
    passes = [graph.match_stretches(name) for name in ("forward", "backward")]
    captured = (passes[0] | passes[1]) & ~eager
    if (capture := _plan_capture(graph, captured)) is None:
        return None
    kernels = graph.match_launched(captured).sum()
    weights = len(trace.find(trace.operators, ACCUMULATION))
    starts = [np.flatnonzero(each & ~np.append(False, each[:-1])) for each in passes]

    def edit(durations: Durations, doubt: float) -> None:
        before_ns = durations.host_ns[captured].sum()
        capture(durations, doubt)
        counts = [
            _LAUNCHES_PER_GRAPH,
            _LAUNCHES_PER_GRAPH + _LAUNCHES_PER_WEIGHT * weights / max(1, len(starts[1])),
        ]
        calls = sum(count * len(rows) for count, rows in zip(counts, starts, strict=True))
        call_ns = before_ns * min(1 / kernels * 2 ** (2 * doubt - 1), 1 / max(1, calls))
        for count, rows in zip(counts, starts, strict=True):
            durations.host_ns[rows] += count * call_ns

    return edit


def _plan_graph_step(graph: Graph) -> Edit | None:
    """Loading, uploads and logging stay outside the graph."""
    parts = ("compute", "forward", "backward", "optimizer", "communication")
    return _plan_capture(graph, graph.match_stretches(*parts))


def _plan_capture(graph: Graph, stretches: Mask) -> Edit | None:
    """The host only launches graphs. At best that is free, and no gaps are left between kernels.

    A wait among the stretches stays, as a break between two graphs.
    """
    captured = graph.match_launched(stretches)
    if not captured.any():
        return None
    nodes = np.bincount(graph.launches[captured] - 1, minlength=len(stretches))

    def edit(durations: Durations, doubt: float) -> None:
        launching_ns = np.minimum(durations.host_ns, doubt * _GRAPH_NODE_NS * nodes)
        durations.host_ns[stretches] = launching_ns[stretches]
        closable = captured & (durations.gap_ns > 0) & (durations.gap_ns <= PROMPT_NS)
        durations.gap_ns[closable] *= doubt

    return edit


def _match_waits_of(graph: Graph, operators: Ints) -> Mask:
    return np.isin(find_callers(graph.trace, graph.waits.calls), operators)


def _plan_mixed_precision(graph: Graph) -> Edit | None:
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
    owners = pick(work.owner, trace.launchers[rows])
    flops, moved_bytes = (
        np.append(each, np.nan)[owners] for each in (work.flops, work.moved_bytes)
    )
    precision = np.append(work.precision, np.array([None]))[owners]

    in_graph = pick_flags(trace.match(trace.runtime, GRAPH_LAUNCH), graph.streams.calls)
    in_model = in_graph | graph.match_launched(graph.match_stretches("forward", "backward"))
    in_model &= graph.streams.events.kind == Kind.KERNEL
    products = in_model & (match_matrix_kernels(trace)[rows] | (flops > 0))
    half = trace.match(graph.streams.events, _HALF_KERNEL) | match_format(trace, "half")[rows]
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
    casts = _MOST_CASTS_PER_PRODUCT * np.bincount(casting, minlength=len(graph.label))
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


# In the order in which they combine: graphs also capture the casts that mixed precision adds, and
# workers compete only with the host work that is left.
PLANS: dict[str, Callable[[Graph], Edit | None]] = {
    "mixed-precision": _plan_mixed_precision,
    "no-host-sync": _plan_no_host_sync,
    "pinned-copies": _plan_pinned_copies,
    "hidden-communication": _plan_hidden_communication,
    "graph-model": _plan_graph_model,
    "graph-step": _plan_graph_step,
    "no-loader-wait": _plan_no_loader_wait,
}
WHAT_IFS = tuple(PLANS)
