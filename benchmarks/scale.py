"""How the trainer's memory and the report's time and memory grow with the size of a run.

    python benchmarks/scale.py [iterations] [stacks] [ranks]

`iterations` trains for real, with a model so small that a million iterations take minutes. The
others write generated records. Each is measured at two sizes, ten times apart.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from fake_trainer import FakeTrainer, start_launch

from trainprof.profiler.store.folder import write_json
from trainprof.profiler.store.records import Samples, ThreadSamples

TRAINPROF = Path(sys.executable).with_name("trainprof")
TRAINING = """
import itertools, resource, sys, torch
class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        return itertools.repeat(torch.ones(1), int(sys.argv[1]))
torch.set_num_threads(1)
model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for batch in torch.utils.data.DataLoader(Batches(), batch_size=None):
    optimizer.zero_grad()
    model(batch).backward()
    optimizer.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def train(run, iterations):
    def peak_megabytes(*wrapper, iterations):
        command = [*wrapper, sys.executable, "-c", TRAINING, str(iterations)]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))

    wrapped = peak_megabytes(TRAINPROF, "run", "--no-trace", "-o", run, "--", iterations=iterations)
    # A plain run does not grow, so a short one serves.
    return f"trainer {wrapped - peak_megabytes(iterations=10_000):+.1f} MB, "


def record(folder, iterations, **about):
    trainer = FakeTrainer(folder, **about)
    for _ in range(iterations):
        trainer.fetch(4)
        trainer.learn()
    trainer.close()


def record_stacks(run, count):
    folder = start_launch(run)
    record(folder, 60)
    frames = [(f"/project/file{n // 100}.py", n % 100 + 1, f"f{n // 10}") for n in range(count)]
    stacks = [([0, *(n // 2**depth for depth in range(12, -1, -1))], 1) for n in range(count)]
    write_json(folder / "1.samples.json", Samples(100, frames, [ThreadSamples(1, 0, stacks)]))
    launch = (folder / "launch.json").read_text()
    # With no call sites to match, the stacks count only if the run is one that was attached to.
    (folder / "launch.json").write_text(launch.replace('"origin":"run"', '"origin":"attach"'))
    return ""


def record_ranks(run, size):
    folder = start_launch(run)
    for rank in range(size):
        record(folder, 60, pid=rank, rank=rank, world_size=size)
    return ""


CASES = {
    "iterations": (train, 1_000_000),
    "stacks": (record_stacks, 20_000),
    "ranks": (record_ranks, 250),
}


def measure_report(run):
    (run / "report.html").unlink(missing_ok=True)
    started = time.perf_counter()
    report = subprocess.Popen([TRAINPROF, "report", run], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(report.pid, 0)
    assert status == 0, "the report failed"
    records = sum(file.stat().st_size for file in run.glob("launches/*/*"))
    return (
        f"records {records / 1e6:.1f} MB, report {time.perf_counter() - started:.1f} s and "
        f"{usage.ru_maxrss / 1024:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="|".join(CASES))
    parser.add_argument("--keep", type=Path, help="leave the runs here, and reuse any found here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or CASES:
            make, largest = CASES[name]
            for size in (largest // 10, largest):
                run = Path(args.keep or scratch, f"{name}-{size}")
                made = "" if run.exists() else make(run, size)
                print(f"{size:,} {name}: {made}{measure_report(run)}", flush=True)


if __name__ == "__main__":
    main()
