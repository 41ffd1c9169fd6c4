"""The sampled stacks of the window, the job, the setup and the workers, each in seconds."""

from collections import Counter
from dataclasses import dataclass, field, replace

from ...inside import protocol
from ...inside.protocol import SETUP as SETUP
from ...inside.protocol import Stack
from ...store.run import Process
from ..rehearsed_job import RehearsedJob
from ..timeline.labels import VALIDATION_DATA
from ..timeline.timeline import Timeline
from .job_placement import ENDING, LOOP, place_job_samples
from .loading import is_in_loader, name_loading_part
from .placement import Sample, merge_samples, place_samples
from .slots import without_frames_in
from .stacks import read_stacks, read_worker_stacks

_LOOP_PERIODS = (protocol.EARLY, protocol.WINDOW, protocol.LATER)


@dataclass(frozen=True)
class Sampled:
    window: list[Sample]
    setup: list[Sample]  # In a rehearsal, the first iteration is part of it.
    workers: dict[str, list[Sample]]  # by the worker's name; seconds by py-spy's rate
    count: int  # of the training thread, in `loop`
    dropped: int
    job: list[Sample] | None = None  # a rehearsal's loop, in the real job's seconds
    ending: list[Sample] = field(default_factory=list)  # what follows a rehearsal's last update

    @property
    def loop(self) -> list[Sample]:
        """The whole job's samples if there are any, or else the window's."""
        return self.window if self.job is None else self.job


def read_sampled(
    process: Process, timeline: Timeline, window: tuple[int, int], setup_seconds: float | None
) -> Sampled:
    stacks = read_stacks(process, protocol.WINDOW)
    return Sampled(
        window=place_samples(stacks.counts, timeline, process, *window),
        setup=_read_setup(process, timeline, setup_seconds),
        workers=_read_workers(process, timeline),
        count=stacks.counts.total(),
        dropped=stacks.dropped,
    )


def add_job(sampled: Sampled, process: Process, job: RehearsedJob, traced: range) -> Sampled:
    recordings = [read_stacks(process, period) for period in _LOOP_PERIODS]
    placed = place_job_samples(recordings, job, process, traced)
    return replace(
        sampled,
        setup=[*sampled.setup, *(each for each in placed[SETUP] if each.stack)],
        count=sum(each.counts.total() for each in recordings),
        dropped=sum(each.dropped for each in recordings),
        job=placed[LOOP],
        ending=placed[ENDING],
    )


def _read_setup(process: Process, timeline: Timeline, seconds: float | None) -> list[Sample]:
    own, launch = process.about.capture_folder, process.launch
    counts, per_second, _ = read_stacks(process, SETUP)
    # Sampling goes on through the first iteration, whose calls are known from the window.
    training = {
        tuple(frame[:2] for frame in without_frames_in(own, site.stack))
        for site in process.sites.values()
        if site.stack and launch.window_start > 0 and not launch.rehearsed
    }
    if launch.rehearsed:
        seconds = (seconds or 0) + float(timeline.seconds.to_numpy()[:1].sum())
    kept: Counter[Stack] = Counter()
    for stack, count in counts.items():
        shown = without_frames_in(own, stack)
        path = tuple(frame[:2] for frame in shown)
        if not any(path[:depth] in training for depth in range(1, len(path) + 1)):
            kept[shown] += count
    seconds_each = min(1 / per_second, (seconds or 0) / max(1, kept.total()))
    return [
        Sample(SETUP, _name_setup_part(stack), stack, count * seconds_each, count)
        for stack, count in kept.items()
    ]


def _name_setup_part(stack: Stack) -> str:
    if any(function == "_find_and_load" for _, _, function in stack):
        return "imports"
    return "data" if is_in_loader(stack) else ""


def _read_workers(process: Process, timeline: Timeline) -> dict[str, list[Sample]]:
    own = process.about.capture_folder
    validating = {site.code for site in timeline.sites_labelled(VALIDATION_DATA, process.sites)}
    workers: dict[str, list[Sample]] = {}
    for period in _LOOP_PERIODS:
        for (site, number), (counts, rate, _) in read_worker_stacks(process, period).items():
            phase = "validation" if site in validating else "data"
            workers.setdefault(f"{phase} worker {number}", []).extend(
                Sample(phase, name_loading_part(x), without_frames_in(own, x), count / rate, count)
                for x, count in counts.items()
            )
    return {name: merge_samples(samples) for name, samples in workers.items()}
