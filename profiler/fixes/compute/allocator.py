"""Large tensors get fresh memory from the system in every iteration, which costs page faults."""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.compute.ledger import ComputeCost
from ...analysis.resource_use import window_ns
from ...analysis.timeline.labels import WORKER_START
from ...changes.edits import Edit
from ..common.case import Case
from ..common.effects import Estimate, keep_share
from ..fix import Change, Fix

_EDIT = Edit(variables=(("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", str(2**34))))
_SET_BY_USER = ("MALLOC_MMAP_", "MALLOC_TRIM_", "LD_PRELOAD", "GLIBC_TUNABLES")
_TRADE_OFF = "Freed memory stays with the process, so its peak may rise."
# The kernel's share of the CPU time, for a finding and for an experiment.
_LEAST_KERNEL, _LEAST_TRIED = 0.12, 0.03
_LEAST_COMPUTE = 0.5  # of the run
_MOST_WORKER_START = 0.05  # of the window. After a fork, the first write to each page faults too.
_PAGE_BYTES = 4096
_LAST_ITERATIONS = 15  # in which the faults must still go on
# If a fault took longer than this, the kernel would be busy with something else.
_MOST_FAULT_SECONDS = 20e-6
# The time saved, as a multiple of the kernel's. Reused memory is warm in the caches too.
_SAVED = Estimate(0.95, 0.5, 1.25)
_MOST_SHARE_OF_COMPUTE = 0.75  # so that even the best case leaves some compute


class _Faults(NamedTuple):
    per_iteration: float
    kernel_share: float


def detect(case: Case) -> Iterator[Change]:
    faults = _measure_faults(case)
    if faults is None or faults.kernel_share < _LEAST_KERNEL:
        return
    lines = case.analysis.compute.lines
    heaviest = max(lines, key=lambda line: _count_lost_seconds(lines[line]), default=None)
    share = min(_MOST_SHARE_OF_COMPUTE, faults.kernel_share / case.share("compute"))
    yield Change(
        title="Memory for large tensors is mapped afresh in every iteration",
        place=heaviest or case.hottest_compute_line,
        evidence=f"The kernel takes {faults.kernel_share:.0%} of the CPU time, with "
        f"{faults.per_iteration:,.0f} page faults an iteration: what is freed goes back to the "
        "system, which clears it again for the next tensor.",
        action="Have glibc's allocator keep the memory.",
        trade_off=_TRADE_OFF,
        effect=keep_share({"compute": _SAVED.map(lambda each: 1 - share * each)}),
        edit=_EDIT,
    )


def experiment(case: Case) -> Change | None:
    faults = _measure_faults(case)
    if faults is None or faults.kernel_share < _LEAST_TRIED:
        return None
    return Change(title="an allocator that keeps freed memory", edit=_EDIT, trade_off=_TRADE_OFF)


def _count_lost_seconds(usage: ComputeCost) -> float:
    return usage.operator_seconds * (1 - (usage.share_of_roofline or 0.0))


def _measure_faults(case: Case) -> _Faults | None:
    """None unless the faults are those of memory that was used before, and freed."""
    variables, window = case.report.environment.variables, case.measured.window
    if case.is_on_device or any(name.startswith(_SET_BY_USER) for name in variables):
        return None
    faults, kernel, cpu, grown = (
        case.usage.rise(field, *window_ns(case.measured))
        for field in ("page_faults", "system_seconds", "cpu_seconds", "peak_bytes")
    )
    if not (faults and kernel and cpu and case.load) or case.share("compute") < _LEAST_COMPUTE:
        return None
    starting = window.phases["data"].parts.get(WORKER_START.part, 0.0)
    is_new_memory = (grown or 0) > faults * _PAGE_BYTES / 4
    if is_new_memory or starting > _MOST_WORKER_START * window.seconds:
        return None
    per_iteration = faults / window.iterations
    if _have_faults_ended(case, per_iteration):
        return None
    return _Faults(per_iteration, min(kernel, faults * _MOST_FAULT_SECONDS) / cpu)


def _have_faults_ended(case: Case, in_window: float) -> bool:
    """glibc keeps more once a larger block has been freed, as the first checkpoint often does."""
    timeline = case.measured.timeline
    # The last iteration holds whatever the script did after training.
    last = timeline.iterations - 1
    first = max(case.measured.bounds[1], last - _LAST_ITERATIONS)
    if first >= last:
        return False
    start_ns, end_ns = timeline.edges_ns[[first, last]].tolist()
    rate = case.usage.rate("page_faults", start_ns, end_ns)
    return rate is not None and rate * (end_ns - start_ns) / 1e9 / (last - first) < in_window / 4


FIX = Fix(
    "allocator",
    "kept memory",
    "compute",
    detect,
    experiment,
    works_around=("compute", "other"),
    is_harmless=True,
)
