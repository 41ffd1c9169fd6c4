"""The reference trainer's phases by `ProfilerHook` and by `trainprof run`, in alternating runs.

python benchmarks/hook.py DATA [--repeats N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trainprof.profiler import ProfilerHook, load_report
from trainprof.trainer import TrainConfig, train

OPTIONS = {"size": 64, "batch_size": 16, "iterations": 31, "workers": 0, "freeze": True}
OPTIONS |= {"validate_every": 10, "plot_every": 2, "checkpoint_every": 15}


def profile(way, data):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, data, "--train-in", scratch]
        if way == "run":
            wrapper = ["-m", "trainprof.cli", "run", "--window=10:30", "--no-trace"]
            command = [sys.executable, *wrapper, "-o", f"{scratch}/run", "--", *command]
        subprocess.run([*command, "--way", way], check=True, capture_output=True)
        return load_report(Path(scratch, "run")).window.phases


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--train-in", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--way", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train_in:
        hook = ProfilerHook(args.train_in / "run", window="10:30", trace=False)
        config = TrainConfig(args.data, output=args.train_in / "model", **OPTIONS)
        train(config, hooks=[hook] if args.way == "hook" else [])
        return
    pairs = [[profile(way, args.data) for way in ("hook", "run")] for _ in range(args.repeats)]
    for phase in pairs[0][0]:
        hook, run = (statistics.median(pair[n][phase].share for pair in pairs) for n in (0, 1))
        print(f"{phase:<11} hook {hook:6.1%}  run {run:6.1%}  {100 * (hook - run):+.1f} points")


if __name__ == "__main__":
    main()
