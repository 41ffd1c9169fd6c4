"""The waits that a user sees: for `--help`, for the script to start, and for the report.

python benchmarks/latency.py [--repeats N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import photo_loop

TRAINPROF = Path(sys.executable).with_name("trainprof")

# Reports how long the script took to begin, and then patching, which follows `import torch`.
START = """
import time
began = time.perf_counter()
import sys
patching = 0
if capture := sys.modules.get("_trainprof_inside.injection"):
    start = capture._start
    def timed(*arguments):
        global patching
        patching = -time.perf_counter()
        start(*arguments)
        patching += time.perf_counter()
    capture._start = timed
    import torch
print(began + patching)
"""


def time_help():
    started = time.perf_counter()
    subprocess.run([TRAINPROF, "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def time_start(*wrapper):
    started = time.perf_counter()
    output = subprocess.run([*wrapper, sys.executable, "-c", START], capture_output=True).stdout
    return float(output) - started


def time_added_start():
    with tempfile.TemporaryDirectory() as run:
        return time_start(TRAINPROF, "run", "-o", run, "--") - time_start()


def time_reports(photos):
    """From the halt of the photo loop under --stop to the summary, and to the command's end."""
    from trainprof.profiler.store.run import open_run

    workload = [sys.executable, photo_loop.__file__, photos]
    with tempfile.TemporaryDirectory() as run:
        command = [TRAINPROF, "run", "--stop", "-o", run, "--", *workload]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            shown_ns = [time.perf_counter_ns() for x in child.stderr if b"An iteration takes" in x]
        ended_ns = time.perf_counter_ns()
        halted = open_run(Path(run)).repeats[0].processes[0].stages["halted"]
    return (shown_ns[0] - halted.time_ns) / 1e9, (ended_ns - halted.time_ns) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        photos = photo_loop.make_photos(Path(scratch))
        summaries, pages = zip(*(time_reports(photos) for _ in range(repeats)), strict=True)
    measures = {
        "--help": [time_help() for _ in range(repeats)],
        "added to the start": [time_added_start() for _ in range(repeats)],
        "summary": summaries,
        "page": pages,
    }
    for name, seconds in measures.items():
        print(
            f"{name}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
        )


if __name__ == "__main__":
    main()
