"""What the window costs flowers_loop.py, with py-spy on, by alternating blocks in one process.

    python benchmarks/overhead_window.py [--pairs N]

A block is the first ten iterations of the default window, with one validation and five plots. The
monitor runs in a thread here, which costs the loop more than the launcher's own process does.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from trainprof.profiler.api import Profile
from trainprof.profiler.launch.options import Options

SHARED = Path(__file__).resolve().parents[2] / "shared"
BLOCK, SETTLING = 10, 10


class Unreported(Profile):
    rates = []

    def _write_reports(self):
        [samples] = self.folder.glob("launches/*/[0-9]*.samples.json")
        self.rates.append(json.loads(samples.read_text())["per_second"])


class Blocks:
    """Switches the profiler on and off as the workload's iterations go by, in the order ABBA."""

    def __init__(self, scratch):
        self.seconds = {False: [], True: []}
        self._scratch, self._iterations = scratch, 0
        self._profile = self._started = None

    def begin_iteration(self):
        block, place = divmod(self._iterations, SETTLING + BLOCK)
        self._iterations += 1
        if place == SETTLING:
            self._started = time.perf_counter()
        elif place == 0 and block:
            self.seconds[self._profile is not None].append(time.perf_counter() - self._started)
            if self._profile is not None:
                self._profile.__exit__(None, None, None)
            self._profile = None
            if block % 4 in (1, 2):
                options = Options(window=(SETTLING, 50), trace=False, source=False)
                run = Path(self._scratch, str(block))
                self._profile = Unreported(run, options, leaves_block=False).__enter__()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=30)
    pairs = parser.parse_args().pairs // 2 * 2
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(SHARED / "workloads"))
    import flowers_loop

    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
        blocks = Blocks(scratch)
        flowers_loop.Stopwatch.lap = lambda _, phase: phase == "data" and blocks.begin_iteration()
        iterations = 2 * pairs * (SETTLING + BLOCK) + 1
        arguments = [str(SHARED / "flowers"), "--iterations", str(iterations)]
        flowers_loop.main(flowers_loop.parser.parse_args(arguments))
    ratios = [on / off for on, off in zip(blocks.seconds[True], blocks.seconds[False], strict=True)]
    error = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
    print(f"mean {statistics.mean(ratios):.3f} ± {error:.3f}")
    print(f"median {statistics.median(ratios):.3f}")
    print(f"at {statistics.median(Unreported.rates):.0f} samples a second")


if __name__ == "__main__":
    main()
