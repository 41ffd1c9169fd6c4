"""The changes that a replay can try. Each edits the durations of a graph.

A trace cannot tell everything about a change. So each has a best and a worst case, and takes a
`doubt` that runs from 0 at the best to 1 at the worst. The likely case is halfway.
"""

from collections.abc import Callable

import numpy as np

from ..events import Kind
from ..flops import GRAPH_LAUNCH
from ..intervals import Ints, Mask
from ..runtime import find_callers, match_uploads
from .graph import ACCUMULATION, Durations, Graph
from .mixed_precision import plan_mixed_precision
from .streams import PROMPT_NS
from .waits import find_reads, find_uploads

Edit = Callable[[Durations, float], None]

# The most that launching a CUDA graph costs the host for each kernel in it.
_GRAPH_NODE_NS = 2000
# In the host's time for one eager kernel. No real pair of runs has checked these, so the range runs
# from half as much to twice.
_CALLS_A_GRAPH, _CALLS_A_WEIGHT = 3, 0.1
_LOSS = r"[Ll]oss|cross_entropy|LogSoftmaxBackward"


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
    waits = _match_waits_of(graph, find_uploads(graph.trace))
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
    eager = graph.match_within(trace.find(trace.operators, f"{ACCUMULATION}|{_LOSS}"))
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
            _CALLS_A_GRAPH,
            _CALLS_A_GRAPH + _CALLS_A_WEIGHT * weights / max(1, len(starts[1])),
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


# In the order in which they combine: graphs also capture the casts that mixed precision adds, and
# workers compete only with the host work that is left.
PLANS: dict[str, Callable[[Graph], Edit | None]] = {
    "mixed-precision": plan_mixed_precision,
    "no-host-sync": _plan_no_host_sync,
    "pinned-copies": _plan_pinned_copies,
    "hidden-communication": _plan_hidden_communication,
    "graph-model": _plan_graph_model,
    "graph-step": _plan_graph_step,
    "no-loader-wait": _plan_no_loader_wait,
}
WHAT_IFS = tuple(PLANS)
