"""trainprof beside plain Python, train-doctor and TraceML, on the tiny loop.

    python benchmarks/peers.py PEERS_BIN [--commit REF] [--repeats N]

PEERS_BIN is the bin folder of an environment with torch, train-doctor and traceml-ai. Every tool
runs that environment's Python. With --commit, trainprof as it was at that commit runs too.

Runs differ by more than the tools cost. So all run at once and take turns at the machine, and each
is judged by its 10th-percentile iteration after the first hundred, which no pause touches.

An error is the worst of any phase's share, in points, against the script's own stopwatch in a run
of its own. That stopwatch counts the tool's time too, so each is also set against the plain run's.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from trainprof.profiler import load_report

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = ROOT / "benchmarks" / "workloads" / "tiny_loop.py"
TURN_SECONDS = 0.05


def list_commands(peers, commit, scratch):
    """By tool, the words ahead of the script's arguments."""
    script = [peers / "python", SCRIPT]
    ours = [sys.executable, "-m", "trainprof.cli", "run", "--no-trace", "-orun", *script]
    doctor = "profile --steps 9999 --warmup-steps 10 --profiler-steps 0 --json --"
    traceml = "--master-addr 127.0.0.1 --run-name run --args --traceml"
    commands = {
        "plain": script,
        "trainprof": ours,
        "train-doctor": [peers / "train-doctor", *doctor.split(), *script],
        "TraceML": [peers / "traceml", "run", SCRIPT, *traceml.split()],
    }
    if commit:
        archive = subprocess.check_output(
            ["git", "archive", "--prefix=trainprof/", commit], cwd=ROOT
        )
        subprocess.run(["tar", "x"], input=archive, cwd=scratch, check=True)
        commands[f"trainprof at {commit}"] = ["env", f"PYTHONPATH={scratch}", *ours]
    return commands


def start(command, folder):
    with open(folder / "stdout", "w") as out, open(folder / "stderr", "w") as errors:
        command = [*command, "--truth", folder / "truth.json"]
        return psutil.Popen(command, cwd=folder, stdout=out, stderr=errors)


def read_shares(tool, folder):
    """For each span that the tool reports, its shares under our names, and the stopwatch's rows."""
    if tool.startswith("trainprof"):
        report = load_report(folder / "run")
        spans = {"run": (report.whole_run, slice(None)), "window": (report.window, slice(10, 50))}
        return {
            name: ({phase: each.share or 0 for phase, each in span.phases.items()}, rows)
            for name, (span, rows) in spans.items()
        }
    if tool == "train-doctor":  # Its `other` is forward, backward and the optimizer.
        split = json.loads((folder / "stdout").read_text())["split"]
        names = {"data": "data_wait", "compute": "other", "logging": "log_write"}
        return {"run": ({ours: split[theirs] for ours, theirs in names.items()}, slice(10, None))}
    summary = json.loads((folder / "logs/run/final_summary.json").read_text())
    mean = summary["step_time"]["global"]["average"]
    names = {"data": "input_wait_ms", "compute": "compute_ms", "other": "residual_ms"}
    shares = {ours: mean[theirs] / mean["step_time_ms"] for ours, theirs in names.items()}
    return {"run": (shares, slice(None))}


def run_alone(tool, command):
    """The stopwatch's rows, and what the tool said."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        assert start(command, folder).wait() == 0, (folder / "stderr").read_text()
        rows = json.loads((folder / "truth.json").read_text())
        return rows, {} if tool == "plain" else read_shares(tool, folder)


def measure_error(rows, shares, span):
    """The worst error of a phase's share, in points."""
    true = sum(map(Counter, rows[span]), Counter())
    return 100 * max(abs(shares.get(x, 0) - true[x] / true.total()) for x in {*shares, *true})


def signal_family(family, number):
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(number)


def run_in_turns(commands):
    """Each tool's 10th-percentile iteration."""
    with tempfile.TemporaryDirectory() as scratch:
        folders, families = {tool: Path(scratch, tool) for tool in commands}, {}
        try:
            for tool, folder in folders.items():
                folder.mkdir()
                root = start([*commands[tool], "--pause"], folder)
                while not (folder / "ready").exists():
                    assert root.poll() is None, (folder / "stderr").read_text()
                    time.sleep(0.1)
                families[tool] = [root, *root.children(recursive=True)]
                signal_family(families[tool], signal.SIGSTOP)
            while left := [x for x in commands if not (folders[x] / "truth.json").exists()]:
                for tool in left:
                    signal_family(families[tool], signal.SIGCONT)
                    time.sleep(TURN_SECONDS)
                    signal_family(families[tool], signal.SIGSTOP)
        finally:
            for family in families.values():
                signal_family(family, signal.SIGCONT)
        for family in families.values():
            family[0].wait()
        truths = {tool: json.loads((folders[tool] / "truth.json").read_text()) for tool in commands}
    times = {tool: [sum(row.values()) for row in rows[100:]] for tool, rows in truths.items()}
    return {tool: statistics.quantiles(each, n=10)[0] for tool, each in times.items()}


def describe(values, form):
    if not values:
        return "not given"
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=Path, metavar="PEERS_BIN")
    parser.add_argument("--commit", metavar="REF")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.environ["PATH"] = f"{args.peers.absolute()}{os.pathsep}{os.environ['PATH']}"
    figures = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        commands = list_commands(args.peers.absolute(), args.commit, scratch)
        for _ in range(args.repeats):
            order = random.sample(list(commands), len(commands))
            alone = {tool: run_alone(tool, commands[tool]) for tool in order}
            turns = run_in_turns(commands)
            for tool in commands:
                figures[tool]["µs"].append(turns[tool] * 1e6)
                figures[tool]["added"].append((turns[tool] - turns["plain"]) * 1e6)
                rows, said = alone[tool]
                for span, shares in said.items():
                    figures[tool][span].append(measure_error(rows, *shares))
                    figures[tool][span, "plain"].append(measure_error(alone["plain"][0], *shares))
    print(f"A plain iteration takes {describe(figures.pop('plain')['µs'], '.0f')} µs.\n")
    print("| Tool | Added µs | Error, whole run | Against plain | Error, window | Against plain |")
    print("|---|---|---|---|---|---|")
    for tool, each in figures.items():
        errors = (describe(each[x], ".1f") for y in ("run", "window") for x in (y, (y, "plain")))
        print(f"| {tool} | {describe(each['added'], '+.0f')} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
