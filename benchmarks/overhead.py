"""What the phase clock adds to an iteration of the tiny loop, by interleaved blocks in one process.

    python benchmarks/overhead.py [--rounds N]

Each round times a block of iterations in each state, in random order, and the medians of the
rounds' differences are printed. A block is judged by its 10th-percentile iteration, which noise
disturbs least, and by its mean, which holds the iterations that are marked in full. The cost of
writing its marks is added to both.
"""

import argparse
import random
import statistics
import tempfile
import time

import torch
from workloads.tiny_loop import Training

from trainprof.profiler.inside.session import Session
from trainprof.profiler.inside.settings import CaptureSettings

BLOCK, WARM_UP = 150, 25
WINDOWS = {
    "plain": None,
    "plain again": None,
    "outside the window": (0, 1),
    "inside it": (0, 10**9),
}


def time_block(training):
    rows = training.run(WARM_UP + BLOCK)[WARM_UP:]
    lengths = [sum(row.values()) for row in rows]
    return statistics.quantiles(lengths, n=10)[0], statistics.mean(lengths)


def time_captured(training, window):
    with tempfile.TemporaryDirectory() as folder:
        session = Session(torch, CaptureSettings(folder, 0, *window, trace=False), lambda: None)
        flush, session.journal.flush = session.journal.flush, lambda: None
        session.install()
        low, mean = time_block(training)
        assert not session.is_over, "capture failed"
        session.restore()
        marks, session.journal.marks = session.journal.marks, [0, 0]
        flush()  # makes the file
        session.journal.marks, started = marks, time.thread_time()
        flush()
        writing = (time.thread_time() - started) / (WARM_UP + BLOCK)
    return low + writing, mean + writing


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=60)
    training = Training()
    times = {state: [] for state in WINDOWS}
    for _ in range(parser.parse_args().rounds):
        for state, window in random.sample(list(WINDOWS.items()), len(WINDOWS)):
            times[state].append(time_captured(training, window) if window else time_block(training))
    plain = times.pop("plain")
    print(f"plain: {statistics.median(low for low, _ in plain) * 1e6:.0f} µs an iteration")
    for state, blocks in times.items():
        for at, name in enumerate(("10th percentile", "mean")):
            added = [(each[at] - base[at]) * 1e6 for each, base in zip(blocks, plain, strict=True)]
            low, median, high = statistics.quantiles(added, n=4)
            print(f"{state}, {name}: {median:+.1f} µs (quartiles {low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    main()
