"""How often `trainprof compare` cries wolf, and how often it finds a slowdown of 5 to 20%.

A round runs compare_loop.py five times: twice unchanged, and once with each slowdown planted in
one phase. A trial compares a few consecutive rounds. Trials overlap, so they are not independent:
record for longer to get firmer counts.

    python benchmarks/compare_noise.py record FOLDER [--seconds 270] [--phase compute]  # resumes
    python benchmarks/compare_noise.py judge FOLDER
"""

import argparse
import shutil
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from trainprof.profiler.launch.launcher import launch
from trainprof.profiler.launch.options import Options
from trainprof.profiler.store.folder import create_run

LOOP = Path(__file__).with_name("compare_loop.py")
# In the order that they run, with what each adds, and the unchanged arm that it is compared with.
ARMS = {"5%": 0.05, "a": 0, "10%": 0.1, "b": 0, "20%": 0.2}
BASELINES = {"b": "a", "5%": "a", "10%": "a", "20%": "b"}
ROUNDS_A_TRIAL = (1, 3, 5, 10)
MOST_FALSE_ALARMS = 0.15  # of the trials of 5 rounds


def record_round(folder, phase):
    for arm, by in ARMS.items():
        create_run(folder / arm, append=True)
        command = [sys.executable, str(LOOP), *(["--slow", phase, "--by", str(by)] if by else [])]
        outcome = launch(command, folder / arm, Options(stop=True, trace=False))
        if outcome.return_code or outcome.interrupted:
            sys.exit(f"{command} ended with {outcome.return_code}")


def record(folder, seconds, phase):
    deadline, longest, partial = time.monotonic() + seconds, 0.0, folder / "partial"
    while (started := time.monotonic()) + longest < deadline:
        number = len(list(folder.glob(f"{phase}-*")))
        shutil.rmtree(partial, ignore_errors=True)
        record_round(partial, phase)
        partial.rename(folder / f"{phase}-{number:03}")
        longest = max(longest, time.monotonic() - started)
        print(f"round {number}: {time.monotonic() - started:.0f} s", flush=True)


def count_outcomes(before, after, size, by, phase):
    from trainprof.profiler.verdict.comparison.assemble import assemble
    from trainprof.profiler.verdict.comparison.statistics import estimate_speedup, judge_speedup

    counts, wanted = Counter(), ("slower",) if by else ("faster", "slower")
    for start in range(len(before) - size + 1):
        found = assemble(before[start : start + size], after[start : start + size]).comparison
        unpaired = estimate_speedup(found.before.runs_ms, found.after.runs_ms)
        holds = found.speedup.low <= 1 / (1 + by) <= found.speedup.high
        counts["trials"] += 1
        counts["called"] += found.verdict in wanted
        counts["unpaired"] += judge_speedup(unpaired) in wanted
        counts["right phase"] += found.verdict in wanted and found.cause == phase
        counts["held"] += holds
        counts["by shares"] += found.judged_on is not None
        counts["shares held"] += found.judged_on is not None and holds
    return counts


def judge(folder, phase):
    from trainprof.profiler.workflows import analyse_folder

    rounds = sorted(folder.glob(f"{phase}-*"))
    if len(rounds) < 5:
        sys.exit(f"{folder} has {len(rounds)} rounds for {phase}. Record at least 5.")
    runs = {arm: [analyse_folder(each / arm) for each in rounds] for arm in ARMS}
    seconds = [run.report.window.seconds for run in (*runs["a"], *runs["b"])]
    spread = statistics.stdev(seconds) / statistics.fmean(seconds)
    print(f"{len(rounds)} rounds. Identical runs have a standard deviation of {spread:.1%}.")
    print("called: a false alarm where nothing was planted, and a catch elsewhere.")
    print("unpaired: the same by Welch's interval alone. held: the interval holds the truth.\n")
    columns = ("trials", "called", "unpaired", "right phase", "held", "by shares", "shares held")
    print("rounds  planted", *(f"{name:>11}" for name in columns))
    is_met = True
    for size in (each for each in ROUNDS_A_TRIAL if each <= len(rounds)):
        for arm, baseline in BASELINES.items():
            counts = count_outcomes(runs[baseline], runs[arm], size, ARMS[arm], phase)
            print(f"{size:>6} {ARMS[arm]:>8.0%}", *(f"{counts[name]:>11}" for name in columns))
            if size == 5 and not ARMS[arm]:
                is_met = counts["called"] <= MOST_FALSE_ALARMS * counts["trials"]
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["record", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=270, help="to record for")
    parser.add_argument(
        "--phase", choices=["data", "compute", "validation", "other"], default="compute"
    )
    args = parser.parse_args()
    if args.step == "record":
        record(args.folder, args.seconds, args.phase)
    elif not judge(args.folder, args.phase):
        sys.exit("There were too many false alarms.")
