"""A process's sampled stacks, from py-spy or from the sampler inside it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ...inside.protocol import SAMPLES_PER_SECOND, WHOLE_RUN_STACK, Stack
from ...store.facts import convert_fact
from ...store.records import Fact, OwnSamples, Samples, ThreadSamples, Workers
from ...store.run import Process

WORKER_ROOT = "_worker_loop"


class Stacks(NamedTuple):
    counts: Counter[Stack]
    per_second: int
    dropped: int  # stacks that py-spy misread, since it does not pause the process


def read_whole_run_stacks(process: Process) -> list[tuple[int, Stack]]:
    """The user's frames at a few known times."""
    noted = (fact.value for fact in process.notes_of(Fact) if fact.name == WHOLE_RUN_STACK)
    return [stack for value in noted if (stack := convert_fact(value, tuple[int, Stack]))]


def read_worker_stacks(process: Process, period: str) -> dict[tuple[int, int], Stacks]:
    """By the loader's site and the worker's number, which outlive the workers of one epoch."""
    samples = process.read_samples(period)
    if samples is None:
        return {}
    workers = {
        pid: (note.site, number)
        for note in process.notes_of(Workers)
        for number, pid in enumerate(note.pids)
    }
    found: dict[tuple[int, int], Counter[Stack]] = defaultdict(Counter)
    for thread in samples.threads:
        if thread.pid in workers:
            found[workers[thread.pid]] += from_worker_root(expand_stacks(samples, thread))
    return {key: Stacks(found[key], samples.per_second, 0) for key in sorted(found)}


def from_worker_root(counts: Counter[Stack]) -> Counter[Stack]:
    """Above its own loop, a forked worker still shows its parent's stack."""
    cut: Counter[Stack] = Counter()
    for stack, count in counts.items():
        names = [function for _, _, function in stack]
        if WORKER_ROOT in names:
            cut[stack[names.index(WORKER_ROOT) :]] += count
    return cut


def read_stacks(process: Process, period: str) -> Stacks:
    """The stacks of the thread that trains."""
    samples = process.read_samples(period)
    threads = [each for each in samples.threads if each.pid == process.about.pid] if samples else []
    if samples is None or not threads:
        counts: Counter[Stack] = Counter()
        for note in process.notes_of(OwnSamples):
            if note.period == period:
                counts.update(dict(note.stacks))
        return Stacks(counts, SAMPLES_PER_SECOND, dropped=0)

    # Not every system's thread ids match py-spy's. There, the trainer's has the most stacks.
    thread = max(threads, key=lambda t: (t.thread_id == process.about.thread_id, len(t.stacks)))
    counts = expand_stacks(samples, thread)
    roots: Counter[tuple[str, str]] = Counter()
    for stack, count in counts.items():
        roots[stack[0][::2]] += count
    root = max(roots, key=roots.__getitem__, default=None)
    whole = Counter({stack: count for stack, count in counts.items() if stack[0][::2] == root})
    return Stacks(whole, samples.per_second, dropped=counts.total() - whole.total())


def expand_stacks(samples: Samples, thread: ThreadSamples) -> Counter[Stack]:
    counts: Counter[Stack] = Counter()
    for indices, count in thread.stacks:
        if indices and 0 <= min(indices) <= max(indices) < len(samples.frames):
            counts[tuple(samples.frames[index] for index in indices)] += count
    return counts
