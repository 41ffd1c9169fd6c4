"""Sets each predicted speed-up against the one measured when the fix is really applied.

    python benchmarks/advice.py [--only NAME]... [--minutes 7] [--repeats 6] [-o DIR]

Each script is profiled once. A copy of it is then made for each finding that has a prediction, and
for the plan. The copy gets the finding's own edit. Where there is none, a loop of
advice_loops follows the finding by hand, and a script of ../shared/causes gets its `--fixed`.
Without the profiler, the script and its copies then run in turn, in as many rounds as fit. The
measured figure is the median of the ratios within a round, by the script's own stopwatch.

NAME is a script or a group. Without it, the groups `causes` and `plain` run. The scripts of
../shared are left out where that folder is absent.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from advice_loops import mixed, plain, unseen

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.changes.patches import apply_to_command, combine_edits, write_diff
from trainprof.profiler.fixes.plan import review_run
from trainprof.profiler.store.run import open_run

LOOPS = Path(__file__).resolve().with_name("advice_loops")
SHARED = Path(__file__).resolve().parents[2] / "shared"
FLOWERS = ["flowers"] if SHARED.is_dir() else []
GROUPS = {
    "plain": [*FLOWERS, *(loop.__name__ for loop in plain.LOOPS)],
    "mixed": [loop.__name__ for loop in mixed.LOOPS],
    "unseen": [loop.__name__ for loop in unseen.LOOPS],
    "causes": sorted(path.stem for path in (SHARED / "causes").glob("*.py")),
}
BY_DEFAULT = ["causes", "plain"]
OUTPUTS = shutil.ignore_patterns("run", "__pycache__", "*.pt")


@dataclass
class Trial:
    name: str
    how: str
    predicted: Ratio
    folder: Path
    command: list[str]
    ratios: list[float] = field(default_factory=list)


@dataclass
class Script:
    name: str
    folder: Path
    command: list[str]
    trials: list[Trial] = field(default_factory=list)


class Runner:
    def __init__(self):
        self.forker = [sys.executable, LOOPS / "forker.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.warm = subprocess.Popen(self.forker, **pipes)

    def run(self, folder, command, is_profiled=False, is_cold=False):
        """The seconds by the script's stopwatch. Variables take effect only in a cold start."""
        start = next(at for at, word in enumerate(command) if word.endswith(".py"))
        request = json.dumps([str(folder), command[start:], is_profiled]) + "\n"
        if is_cold:
            cold = [*command[:start], *self.forker]
            answer = subprocess.check_output(cold, input=request, text=True)
        else:
            print(request, end="", file=self.warm.stdin, flush=True)
            answer = self.warm.stdout.readline()
        if answer != "0\n":
            raise RuntimeError((folder / "stderr.txt").read_text().strip().rpartition("\n")[2])
        if "--truth" in command:
            rows = json.loads((folder / "truth.json").read_text())
            return sum(sum(row.values()) for row in rows[1:])
        return float((folder / "stdout.txt").read_text().split()[-1])


def set_up(name, folder):
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.mkdir(parents=True)
    if name in GROUPS["causes"]:
        shutil.copy(SHARED / "causes" / f"{name}.py", folder)
        return Script(name, folder, [f"{name}.py"])
    if name == "flowers":
        (folder / "flowers").symlink_to(SHARED / "flowers")
        shutil.copy(SHARED / "workloads" / "flowers_loop.py", folder)
        words = "flowers_loop.py flowers --iterations 60 --truth truth.json"
        return Script(name, folder, words.split())
    shutil.copytree(LOOPS, folder / LOOPS.name, ignore=OUTPUTS)
    shutil.copy(LOOPS / "train.py", folder)
    (folder / "fixes.json").write_text("{}")
    return Script(name, folder, ["train.py", name])


def plan_trials(script):
    review = review_run(analyse(open_run(script.folder / "run").repeats[-1]))
    choices = [(x.finding.key, [x], x.finding.speedup) for x in review.found if x.finding.speedup]
    if sum(bool(each.finding.speedup) for each in review.planned) > 1:
        choices.append(("plan", review.planned, review.predict(review.planned)))
    for name, found, predicted in choices:
        by_hand = {x.fix.id: x.finding.params for x in found if not x.change.edit}
        is_cause = script.name in GROUPS["causes"]
        # `--fixed` cures one cause, and says nothing of a lesser finding.
        if by_hand and is_cause and found != review.found[:1]:
            continue
        folder = script.folder.with_name(str(len(script.trials)))
        shutil.copytree(script.folder, folder, symlinks=True, ignore=OUTPUTS)
        edit, clashing = combine_edits(each.change.edit for each in found)
        for at in clashing:
            print(
                f"{script.name}: {found[at].finding.key} clashes, and is left out.", file=sys.stderr
            )
        command = follow(edit, script, folder)
        (folder / "fixes.json").write_text(json.dumps(by_hand))
        command += ["--fixed"] * bool(by_hand and is_cause)
        how = "edit" if not by_hand else "by hand" if len(by_hand) == len(found) else "both"
        script.trials.append(Trial(name, how, predicted, folder, command))
    if not script.trials:
        found = ", ".join(each.finding.key for each in review.found) or "nothing"
        print(f"{script.name}: no prediction to measure; it found {found}.", file=sys.stderr)


def follow(edit, script, folder):
    """Applies the patch in the copy, and returns the command."""
    for copy in edit.copies:
        prepare = [sys.executable, "-m", "trainprof.cli", *copy.command()[1:]]
        subprocess.run(prepare, cwd=folder, check=True, capture_output=True)
    if patch := write_diff(edit, str(script.folder), hides_text=False):
        env = {**os.environ, "GIT_CEILING_DIRECTORIES": str(folder.parent)}
        subprocess.run(
            ["git", "apply", "-p0"], input=patch.encode(), cwd=folder, env=env, check=True
        )
    return apply_to_command(edit, script.command)


def run_round(runner, script, number):
    for is_cold in (False, True):
        trials = [each for each in script.trials if (each.command[0] == "env") == is_cold]
        seconds = {}
        # Every other round runs backwards, so that a drift of the machine favours nobody.
        for each in [script, *trials][:: -1 if number % 2 else 1] if trials else ():
            try:
                seconds[id(each)] = runner.run(each.folder, each.command, is_cold=is_cold)
            except RuntimeError as error:
                if each is script:
                    raise
                print(f"{script.name}: {each.name} is left out: {error}", file=sys.stderr)
                script.trials.remove(each)
        for each in trials:
            each.ratios += [seconds[id(script)] / seconds[id(each)]] if id(each) in seconds else []


def tabulate(scripts):
    print("| Script | Fix | By | Predicted (range) | Measured (least to most) | Error | In range |")
    print("|---|---|---|---|---|---|---|")
    outcomes = {group: [] for group in (*GROUPS, "all")}
    for script in scripts:
        for trial in script.trials:
            said, measured = trial.predicted, statistics.median(trial.ratios)
            error, holds = said.value / measured - 1, said.low <= measured <= said.high
            for group in ("all", *(name for name in GROUPS if script.name in GROUPS[name])):
                outcomes[group].append((abs(error), holds))
            print(
                f"| {script.name} | {trial.name} | {trial.how} "
                f"| {said.value:.2f} ({said.low:.2f} to {said.high:.2f}) "
                f"| {measured:.2f} ({min(trial.ratios):.2f} to {max(trial.ratios):.2f}) "
                f"| {error:+.0%} | {'yes' if holds else 'no'} |"
            )
    print()
    for group, rows in outcomes.items():
        if rows:
            errors, holds = zip(*rows, strict=True)
            median = statistics.median(errors)
            print(f"{group}: median error {median:.1%}, {sum(holds)} of {len(holds)} in range")


def main():
    known = [*GROUPS, *(name for names in GROUPS.values() for name in names)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--only", action="append", choices=known, metavar="NAME", help=", ".join(known)
    )
    parser.add_argument("--minutes", type=float, default=7, help="no script starts after it")
    parser.add_argument("--repeats", type=int, default=6, help="the most rounds")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/advice"))
    options = parser.parse_args()

    deadline, runner, scripts = time.monotonic() + 60 * options.minutes, Runner(), {}
    names = dict.fromkeys(x for y in options.only or BY_DEFAULT for x in GROUPS.get(y, [y]))
    taken = {}
    for number, name in itertools.product(range(options.repeats), names):
        if time.monotonic() + taken.get(name, 0) > deadline:
            continue
        if not number:
            scripts[name] = script = set_up(name, options.output.resolve() / name / "before")
            runner.run(script.folder, script.command, is_profiled=True)
            plan_trials(script)
        started = time.monotonic()
        run_round(runner, scripts[name], number)
        taken[name] = time.monotonic() - started
    runner.warm.communicate()
    tabulate(scripts.values())
    if left := [name for name in names if name not in scripts]:
        print(f"There was no time for {', '.join(left)}.")


if __name__ == "__main__":
    main()
