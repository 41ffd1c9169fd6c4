"""Sets `memory.fit` against real runs with larger batches.

    python benchmarks/memory.py [--fake-cuda PATH]

The peak at four times the batch is foretold, and then measured. On the fake CUDA device, which is
given 1.5 GiB, the largest batch that is foretold must also fit, and 1.3 times it must not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = Path(__file__).resolve().parent / "memory_loops" / "train.py"
TRAINPROF = Path(sys.executable).with_name("trainprof")
BATCH = 8


def check(kind, prefix, folder):
    def run(*command):
        env = {**os.environ, "FAKE_CUDA_MEMORY_MB": "1536"}
        return subprocess.run(
            [*prefix, *map(str, command)], env=env, capture_output=True, text=True
        )

    def train(batch):
        return run(sys.executable, SCRIPT, kind, batch, 4)

    run(TRAINPROF, "run", "--window", "2:6", "--trace", "-o", folder, SCRIPT, kind, BATCH)
    memory = json.loads(run(TRAINPROF, "report", folder, "--json").stdout)["memory"]
    fit, first = memory["fit"], memory["peak_lines"][0]
    foretold = fit["fixed_bytes"] + 4 * BATCH * fit["bytes_per_sample"]
    real = int(train(4 * BATCH).stdout)
    print(f"{kind}: {foretold / 2**20:.0f} MiB foretold, {foretold / real - 1:+.1%}; first {first}")
    if prefix:
        most = int(fit["largest_batch"]["value"])
        fits = [train(batch).returncode == 0 for batch in (most, round(1.3 * most))]
        print(f"    a batch of {most} fits: {fits[0]}; 1.3 times it: {fits[1]}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fake-cuda", type=Path, help="the program that runs a command on it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in ("resnet", "gpt", "temporary"):
            check(kind, [args.fake_cuda] if args.fake_cuda else [], Path(scratch, kind))


if __name__ == "__main__":
    main()
