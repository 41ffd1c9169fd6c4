"""How far trainprof's phases are from each script's own stopwatch, in the same run.

    python benchmarks/accuracy.py [NAME...]

Prints a Markdown table, and exits with 1 if a loop misses a target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from workloads import photo_loop

HERE = Path(__file__).resolve().parent
TRAINPROF = Path(sys.executable).with_name("trainprof")
START, STOP = 10, 50

# The phases must add up to the window but for rounding. The stopwatch puts the window's two ends
# at its own laps, a little apart from the profiler's, so its wall time is given more room.
SUM_TOLERANCE = 0.0001
WALL_TOLERANCE = 0.01

COLUMNS = (
    "Loop",
    "ms an iteration",
    "Iterations, seen / true",
    "Worst phase, seen / true",
    "Error, points",
    "Target",
    "Phases less window, ms",
    "Window less stopwatch, ms",
    "Result",
)


@dataclass
class Loop:
    command: list
    target_points: int = 3
    options: tuple = ()


def find_loops(photos):
    loops = {"photos": Loop([photo_loop.__file__, photos], target_points=2)}
    for script in sorted((HERE / "loops").glob("*.py")):
        if script.stem != "common":
            loops[script.stem] = Loop([script])
    loops["no_loader"].options = ("--phase", "data=get_batch")
    for script in sorted((HERE / "frameworks").glob("with_*.py")):
        loops[script.stem] = Loop([script], target_points=5)
    return loops


def call(*arguments):
    return subprocess.run([TRAINPROF, *arguments], capture_output=True, text=True, check=True)


def profile(loop):
    """Run a loop once, and return trainprof's report and the stopwatch's rows."""
    with tempfile.TemporaryDirectory() as scratch:
        run, truth = Path(scratch, "run"), Path(scratch, "truth.json")
        script = [sys.executable, *loop.command, "--truth", truth]
        call("run", "--window", f"{START}:{STOP}", *loop.options, "-o", run, "--", *script)
        return json.loads(call("report", run, "--json").stdout), json.loads(truth.read_text())


def compare(report, rows, target_points):
    """Return the table's figures for one loop, and the names of the checks that it missed."""
    true_seconds = sum(map(Counter, rows[START:STOP]), Counter())
    wall_seconds = true_seconds.total()
    window = report["window"]
    # A phase that was not detected counts as nothing, so its true share is all error.
    seen = Counter({name: phase["share"] or 0 for name, phase in window["phases"].items()})
    true = Counter({name: seconds / wall_seconds for name, seconds in true_seconds.items()})
    errors = {name: 100 * abs(seen[name] - true[name]) for name in (*seen, *true)}
    worst = max(errors, key=errors.get)
    sum_gap = sum(phase["seconds"] or 0 for phase in window["phases"].values()) - window["seconds"]
    wall_gap = window["seconds"] - wall_seconds

    checks = {
        "iterations": (report["iterations"], window["iterations"]) == (len(rows), STOP - START),
        "share": errors[worst] <= target_points,
        "sum": abs(sum_gap) <= SUM_TOLERANCE * wall_seconds,
        "wall time": abs(wall_gap) <= WALL_TOLERANCE * wall_seconds,
    }
    figures = [
        f"{1000 * wall_seconds / (STOP - START):.1f}",
        f"{report['iterations']} / {len(rows)}",
        f"{worst} {seen[worst]:.1%} / {true[worst]:.1%}",
        f"{errors[worst]:.2f}",
        str(target_points),
        f"{1000 * sum_gap:+.3f}",
        f"{1000 * wall_gap:+.1f}",
    ]
    return figures, [name for name, passed in checks.items() if not passed]


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(photos):
    loops = find_loops(photos)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(loops)}")
    names = parser.parse_args().names or list(loops)
    if unknown := [name for name in names if name not in loops]:
        parser.error(f"no loop is called {unknown[0]}; choose from {', '.join(loops)}")
    if "photos" in names:
        photo_loop.make_photos(photos)

    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    failed = False
    for name in names:
        try:
            figures, misses = compare(*profile(loops[name]), loops[name].target_points)
        except subprocess.CalledProcessError as error:
            print(error.stderr, file=sys.stderr)
            figures, misses = [""] * (len(COLUMNS) - 2), [f"exit code {error.returncode}"]
        print_row([name, *figures, f"missed: {', '.join(misses)}" if misses else "ok"])
        failed = failed or bool(misses)
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as photos:
        sys.exit(main(Path(photos)))
