"""What the phase clock adds to an iteration of the tiny loop, by interleaved blocks in one process.

    python benchmarks/overhead.py [--rounds N]

Each round times a block of iterations in each state, in random order, and the medians of the
rounds' differences are printed. A block's time is its 10th-percentile iteration, which noise
disturbs least. The cost of writing its marks is added to it.
"""

import argparse
import random
import statistics
import tempfile
import time

import torch
from workloads.tiny_loop import Training

from trainprof.profiler.inside.journal import Journal
from trainprof.profiler.inside.session import Session
from trainprof.profiler.inside.settings import CaptureSettings

BLOCK, WARM_UP = 40, 15
MARKS_PER_ITERATION = 11
WINDOWS = {
    "plain": None,
    "plain again": None,
    "outside the window": (0, 1),
    "inside it": (0, 10**9),
}


def time_block(training):
    rows = training.run(WARM_UP + BLOCK)[WARM_UP:]
    return statistics.quantiles([sum(row.values()) for row in rows], n=10)[0]


def time_captured(training, window):
    with tempfile.TemporaryDirectory() as folder:
        session = Session(torch, CaptureSettings(folder, 0, *window, trace=False), lambda: None)
        session.install()
        seconds = time_block(training)
        assert not session.is_over, "capture failed"
        session.restore()
    return seconds + time_writing()


def time_writing():
    """An iteration's share of a flush, which comes every 250 iterations or so."""
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(folder)
        for _ in range(2):  # The first makes the file.
            journal.marks += [
                x for n in range(250 * MARKS_PER_ITERATION) for x in (16, 10**15 + n * 99_991)
            ]
            started = time.thread_time()
            journal.flush()
        return (time.thread_time() - started) / 250


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=100)
    training = Training()
    times = {state: [] for state in WINDOWS}
    for _ in range(parser.parse_args().rounds):
        for state, window in random.sample(list(WINDOWS.items()), len(WINDOWS)):
            times[state].append(time_captured(training, window) if window else time_block(training))
    plain = times.pop("plain")
    print(f"plain: {statistics.median(plain) * 1e6:.0f} µs an iteration")
    for state, seconds in times.items():
        added = [(each - base) * 1e6 for each, base in zip(seconds, plain, strict=True)]
        low, median, high = statistics.quantiles(added, n=4)
        print(f"{state}: {median:+.1f} µs (quartiles {low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    main()
