"""Chooses among the processes of a job, and describes each rank."""

from ..store.records import ReportWarning
from .measured import MeasuredProcess
from .schema import Rank
from .timeline.labels import COMMUNICATION
from .timeline.splits import split_window


def choose_peers(processes: list[MeasuredProcess]) -> list[MeasuredProcess]:
    """For each rank, its process with the most iterations: a job may have been restarted."""
    longest: dict[int, MeasuredProcess] = {}
    for measured in sorted(processes, key=lambda each: -each.timeline.iterations):
        longest.setdefault(measured.process.about.rank or 0, measured)
    return [longest[rank] for rank in sorted(longest) if longest[rank].timeline.iterations]


def choose_main(peers: list[MeasuredProcess]) -> MeasuredProcess:
    """The lowest rank among those that got furthest into the window."""
    return max(peers, key=lambda each: each.bounds[1])


def describe_rank(measured: MeasuredProcess) -> Rank:
    process = measured.process
    window = split_window(measured.timeline, *measured.bounds, samples=[])
    communication = None
    if (process.about.world_size or 1) > 1:
        waits = (phase.parts.get(COMMUNICATION.part, 0.0) for phase in window.phases.values())
        communication = sum(waits)
    return Rank(
        rank=process.about.rank or 0,
        host=process.launch.machine.host,
        iterations=measured.timeline.iterations,
        communication_seconds=communication,
        window=window,
    )


def find_missing_ranks(peers: list[MeasuredProcess]) -> list[ReportWarning]:
    size = max((each.process.about.world_size or 1 for each in peers), default=1)
    present = {each.process.about.rank or 0 for each in peers}
    if len(present) >= size or not peers:
        return []
    missing = [str(rank) for rank in range(min(size, len(present) + 8)) if rank not in present]
    more = ", ..." if len(missing) < size - len(present) else ""
    message = (
        f"Only {len(present)} of {size} ranks have records here (missing: {', '.join(missing)}"
        f"{more}). If other nodes wrote folders of their own, copy them into this one."
    )
    return [ReportWarning("missing-ranks", message)]
