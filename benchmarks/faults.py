"""Kills the trainer, a worker, py-spy or the launcher at a random moment, again and again.

    python benchmarks/faults.py [--runs 100] [--seed 0]

After each kill the run folder must open or say why not, and no process may be left. Losing py-spy
must not stop training. Only processes that this script started are killed.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from trainprof.profiler import ProfilerError, load_report

TRAINPROF = Path(sys.executable).with_name("trainprof")
VICTIMS = ("trainer", "worker", "py-spy", "launcher")
TRAINING = """
import time, torch
model = torch.nn.Linear(8, 1)
for batch in torch.utils.data.DataLoader(torch.randn(80, 8), num_workers=1):
    model(batch).sum().backward()
    with torch.no_grad():
        model.weight -= 0.01 * model.weight.grad
    model.zero_grad()
    time.sleep(0.01)
print("trained", flush=True)
"""
# A worker notices within 5 s that its parent has gone.
LINGER_SECONDS = 10


def find_victim(name, launcher):
    with contextlib.suppress(psutil.Error):
        children = launcher.children()
        trainers = [each for each in children if each.cmdline()[-1:] == [TRAINING]]
        found = {
            "launcher": [launcher],
            "trainer": trainers,
            "worker": [worker for trainer in trainers for worker in trainer.children()],
            "py-spy": [each for each in children if each.name() == "py-spy"],
        }
        return next(iter(found[name]), None)
    return None


def is_living(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def disturb(run, victim, delay_seconds):
    """Kill the victim once it has been seen for this long.

    Return whether it was hit, for how long it was seen, the output, and the processes left.
    """
    with tempfile.TemporaryFile("w+") as output:
        command = [TRAINPROF, "run", "-o", run, "--", sys.executable, "-c", TRAINING]
        launcher = psutil.Popen(command, stdout=output, stderr=output, start_new_session=True)
        started, family = time.monotonic(), {launcher}
        was_hit, seen_seconds, looked = False, 0.0, started
        while launcher.poll() is None:
            time.sleep(0.03)
            since, looked = looked, time.monotonic()
            assert looked < started + 120, "the run hangs"
            with contextlib.suppress(psutil.Error):
                family.update(launcher.children(recursive=True))
                if not was_hit and (process := find_victim(victim, launcher)):
                    seen_seconds += looked - since
                    if seen_seconds > delay_seconds:
                        process.kill()
                        was_hit = True
        deadline = time.monotonic() + LINGER_SECONDS
        while (left := list(filter(is_living, family))) and time.monotonic() < deadline:
            time.sleep(0.05)
        names = [process.name() for process in left]
        for process in left:
            process.kill()
        output.seek(0)
        return was_hit, seen_seconds, output.read(), names


def judge(run, victim, output, left):
    if left:
        return f"FAILED: left {left}"
    if victim == "py-spy" and "trained" not in output:
        return "FAILED: training stopped"
    if "The report failed" in output:
        return f"FAILED: {output.splitlines()[-1]}"
    try:
        report = load_report(run)
    except ProfilerError as error:
        return f"refused: {str(error).removeprefix(str(run)).strip()}"
    if report.complete and report.iterations != 80:
        return "FAILED: a broken run is marked complete"
    return "opened, complete" if report.complete else "opened, marked incomplete"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, outcomes = random.Random(args.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        # In seconds. Each hit lengthens the guess, and each miss corrects it.
        lifetimes = {"trainer": 3.0, "worker": 1.0, "py-spy": 3.0, "launcher": 5.0}
        while outcomes.total() < args.runs:
            victim, run = VICTIMS[outcomes.total() % 4], Path(tempfile.mkdtemp(dir=scratch))
            delay_seconds = chance.uniform(0, lifetimes[victim])
            was_hit, seen_seconds, output, left = disturb(run, victim, delay_seconds)
            lifetimes[victim] = lifetimes[victim] * 1.05 if was_hit else seen_seconds
            if was_hit:
                outcomes[victim, judge(run, victim, output, left)] += 1
    for (victim, outcome), count in sorted(outcomes.items()):
        print(f"{victim:<9} {count:>3}  {outcome}")
    return int(any("FAILED" in outcome for _, outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
