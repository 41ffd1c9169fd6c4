"""What the window costs the photo loop, with py-spy on, by alternating blocks in one process.

    python benchmarks/overhead_window.py [--pairs N] [--api]

A block is the first ten iterations of the default window, with one validation and two plots. As
under `trainprof run`, the monitor has a process of its own. With --api it is a thread of this one,
as under `profile()`.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import torch
from workloads import photo_loop

from trainprof.profiler.inside.ptrace import allow_ptrace
from trainprof.profiler.inside.session import Session
from trainprof.profiler.launch.monitor import Monitor
from trainprof.profiler.launch.options import Options
from trainprof.profiler.store.folder import create_run

SETTLING, BLOCK = 10, 10


def monitor_blocks(pipe):
    """Told of a block's start, answer with its settings; told of its end, with py-spy's rate."""
    while pipe.recv():
        with tempfile.TemporaryDirectory() as run:
            create_run(Path(run))
            monitor = Monitor(Path(run), [], Options(trace=False, source=False))
            pipe.send(monitor.settings)
            while not pipe.poll(monitor.poll_seconds):
                monitor.poll()
            pipe.recv()
            monitor.finish(0, stopped=False, interrupted=False)
            [samples] = monitor.folder.glob("[0-9]*.samples.json")
            pipe.send(json.loads(samples.read_text())["per_second"])


class Blocks:
    """Stands in for the workload's stopwatch, and switches the profiler in the order ABBA."""

    def __init__(self, pipe):
        self.seconds, self.rates = {False: [], True: []}, []
        self._pipe, self._session = pipe, None
        self._iterations, self._laps, self._last = 0, Counter(), 0.0

    def lap(self, phase):
        self._laps[phase] += time.perf_counter() - self._last
        if phase == "data":
            block, place = divmod(self._iterations, SETTLING + BLOCK)
            self._iterations += 1
            if place == SETTLING:
                self._laps = Counter()
            elif place == 0 and block:
                self.seconds[self._session is not None].append(self._laps.copy())
                self._switch(is_on=block % 4 in (1, 2))
        self._last = time.perf_counter()

    def _switch(self, is_on):
        if self._session is not None:
            self._session.close()
            self._session.restore()
            self._session = None
            self._pipe.send(True)
            self.rates.append(self._pipe.recv())
        if is_on:
            self._pipe.send(True)
            self._session = Session(torch, self._pipe.recv(), lambda: None)
            self._session.install()


def describe(on, off):
    logarithms = [math.log(a / b) for a, b in zip(on, off, strict=True)]
    error = 2 * statistics.stdev(logarithms) / len(logarithms) ** 0.5
    return f"{math.expm1(statistics.mean(logarithms)):+.1%} ± {error:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--api", action="store_true")
    options = parser.parse_args()
    pairs = options.pairs // 2 * 2
    pipe, far_end = multiprocessing.Pipe()
    kind = threading.Thread if options.api else multiprocessing.Process
    monitor = kind(target=monitor_blocks, args=[far_end], daemon=True)
    monitor.start()
    allow_ptrace(os.getpid() if options.api else monitor.pid)
    blocks = Blocks(pipe)
    epochs = math.ceil((2 * pairs * (SETTLING + BLOCK) + 1) / photo_loop.BATCHES)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
        arguments = [str(photo_loop.make_photos(Path(scratch))), "--epochs", str(epochs)]
        photo_loop.train(photo_loop.parser.parse_args(arguments), blocks)
    sides = blocks.seconds[True][:pairs], blocks.seconds[False][:pairs]
    print(f"py-spy at {statistics.median(blocks.rates):.0f} Hz")
    print("all", describe(*([laps.total() for laps in side] for side in sides)))
    for phase in ("data", "compute", "validation", "plotting"):
        print(phase, describe(*([laps[phase] for laps in side] for side in sides)))


if __name__ == "__main__":
    main()
