"""Sets each predicted speed-up against the one measured when the fix is really applied.

    python benchmarks/advice.py [seen | unseen | LOOP]... [--repeats 6] [-o DIR]

Each loop is profiled once with `trainprof run`. Then, without the profiler, it runs as it is, with
each fix that has a prediction, and with the whole plan, in turn and several times over, each time
in a new process. The measured figure is the median of the ratios within a round. Results gather in
DIR, so that loops can be run a few at a time; with no loop named, it prints those that are there.
"""

import argparse
import gc
import json
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib.figure  # noqa: F401
import torch
import torchvision  # noqa: F401 (Imported once here, for every run that is forked.)
from advice_loops import mixed, plain, unseen

GROUPS = {"seen": [*plain.LOOPS, *mixed.LOOPS], "unseen": unseen.LOOPS}
LOOPS = {loop.__name__: loop for loops in GROUPS.values() for loop in loops}


class Fixes(dict):
    """Remembers which fixes the loop asked about, since one that it ignores would measure 1.0x."""

    def __init__(self, fixes):
        super().__init__(fixes)
        self.ignored = set(fixes)

    def __contains__(self, name):
        self.ignored.discard(name)
        return super().__contains__(name)

    def get(self, name, default=None):
        return self[name] if name in self else default  # noqa: SIM401


def run_loop(name, fixes, scratch):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    gc.collect()
    seconds = LOOPS[name](fixes := Fixes(fixes), scratch)
    assert not fixes.ignored, f"{name} has no way to follow {fixes.ignored}"
    return seconds


def run_afresh(name, fixes, scratch):
    """In a new process: what one run leaves in the allocator would speed up the next."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(run_loop(name, fixes, scratch)))
    process.start()
    sender.close()
    seconds = receiver.recv()
    process.join()
    return seconds


def profile(name, scratch):
    trainprof, run = [sys.executable, "-m", "trainprof.cli"], scratch / "run"
    loop = [sys.executable, __file__, "--once", "-o", scratch, name]
    for words in (["run", "-o", run, "--", *loop], ["report", run, "--json"]):
        result = subprocess.run([*trainprof, *words], capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr)
    return json.loads(result.stdout)


def measure(name, folder, repeats):
    scratch = folder / name
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    report = profile(name, scratch)
    findings, plan = report["findings"], report["plan"]
    params = {each["id"]: each["params"] for each in findings}
    trials = {f["id"]: ({f["id"]: f["params"]}, f["speedup"]) for f in findings if f["speedup"]}
    if plan and len(plan["findings"]) > 1:
        trials["plan"] = {each: params[each] for each in plan["findings"]}, plan["speedup"]

    variants = {"before": {}, **{trial: fixes for trial, (fixes, _) in trials.items()}}
    seconds = {trial: [] for trial in variants}
    for number in range(repeats if trials else 0):
        # Every other round runs backwards, so that a drift of the machine favours nobody.
        for trial in list(variants)[:: -1 if number % 2 else 1]:
            seconds[trial].append(run_afresh(name, variants[trial], scratch))
    rows = [
        {
            "loop": name,
            "fix": trial,
            "predicted": [speedup[key] for key in ("value", "low", "high")],
            "seconds": [seconds["before"], seconds[trial]],
            "ratios": [a / b for a, b in zip(seconds["before"], seconds[trial], strict=True)],
        }
        for trial, (_, speedup) in trials.items()
    ]
    (folder / f"{name}.json").write_text(json.dumps(rows))


def tabulate(folder):
    print("| Loop | Fix | Predicted (range) | Measured (least to most) | Error | In range |")
    print("|---|---|---|---|---|---|")
    outcomes = {group: [] for group in GROUPS}
    for group, loops in GROUPS.items():
        paths = [folder / f"{loop.__name__}.json" for loop in loops]
        for row in [row for p in paths if p.exists() for row in json.loads(p.read_text())]:
            (value, low, high), ratios = row["predicted"], row["ratios"]
            measured = statistics.median(ratios)
            error, holds = value / measured - 1, low <= measured <= high
            outcomes[group].append((abs(error), holds))
            print(
                f"| {row['loop']} | {row['fix']} | {value:.2f} ({low:.2f} to {high:.2f}) "
                f"| {measured:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
                f"| {error:+.0%} | {'yes' if holds else 'no'} |"
            )
    print()
    for group, rows in {**outcomes, "all": [*outcomes["seen"], *outcomes["unseen"]]}.items():
        if rows:
            errors, holds = zip(*rows, strict=True)
            print(
                f"{group}: median error {statistics.median(errors):.1%}, "
                f"{sum(holds)} of {len(holds)} in range"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("loops", nargs="*", help=", ".join([*GROUPS, *LOOPS]))
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/advice"))
    parser.add_argument("--once", action="store_true", help="run one loop as it is, and no more")
    options = parser.parse_args()
    if unknown := set(options.loops) - {*GROUPS, *LOOPS}:
        parser.error(f"no such loop: {', '.join(unknown)}")
    if options.once:
        run_loop(options.loops[0], {}, options.output)
        return
    for word in options.loops:
        for name in [loop.__name__ for loop in GROUPS[word]] if word in GROUPS else [word]:
            measure(name, options.output.resolve(), options.repeats)
    tabulate(options.output)


if __name__ == "__main__":
    main()
