"""The progress and the result of `trainprof tune` in the terminal."""

import shlex
import textwrap
import time
from itertools import groupby
from typing import IO

from rich.console import Console
from rich.text import Text

from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.units import count, duration, plain
from trainprof.profiler.verdict.proof.trial_record import Learning
from trainprof.profiler.verdict.trying.try_result import Judgement
from trainprof.profiler.verdict.tuning.tune_result import Step, Trial, Tuning

from .sentences import describe_ratio
from .tables import print_table
from .terminal import open_console

_OUTCOMES = {
    "kept": ("kept", "bold green"),
    "no-gain": ("no gain", ""),
    "slower": ("slower", "red"),
    "unclear": ("unclear", "yellow"),
    "changed-losses": ("refused", "yellow"),
    "outdone": ("outdone", ""),
    "failed": ("failed", "red"),
    "skipped": ("skipped", "dim"),
}


class TuningProgress:
    """A line for each run. Nothing is animated, since that would take time from the trials."""

    def __init__(self, stream: IO[str]) -> None:
        self._console = open_console(stream)
        self._started = time.monotonic()

    def say(self, notice: str) -> None:
        self._console.print(plain(notice), soft_wrap=True)

    def begin(self, activity: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        self._console.print(f"{minutes:3}:{seconds:02}  {plain(activity)}", style="dim")


def print_tuning(tuning: Tuning, stream: IO[str]) -> None:
    console = open_console(stream)
    console.print()
    console.print(plain(tuning.summary), style="bold", soft_wrap=True)
    if tuning.before_ms and tuning.after_ms:
        times = [duration(each / 1e3) for each in (tuning.before_ms, tuning.after_ms)]
        console.print(f"An iteration takes {times[1]} instead of {times[0]}.")
        console.print(describe_learning(tuning.learning), soft_wrap=True)
    if tuning.trials:
        print_table(console, _list_rows(tuning.trials), numbers=(3,), unbroken=(1, 2, 5))
        _print_remarks(console, tuning.trials)
    if trades := [each for each in tuning.trials if each.kept and each.trade_off]:
        console.print("\nWhat the kept changes trade away", style="bold")
    for each in trades:
        console.print(plain(f"  {each.title}: {each.trade_off}"), soft_wrap=True)
    if tuning.edits:
        console.print("\nTo make it permanent", style="bold")
    for number, (action, edits) in enumerate(groupby(tuning.edits, lambda x: x.action), 1):
        console.print(f"{number}. {plain(action)}", soft_wrap=True)
        for edit in edits:
            _print_edit(console, edit)
    if tuning.untried:
        console.print("\nAdvice that was not tried", style="bold")
        for finding in tuning.untried:
            gain = f" (predicted {finding.speedup.value:.2f}x)" if finding.speedup else ""
            where = f"{finding.where}: " if finding.where else ""
            advice = plain(f"{where}{finding.action or finding.title}")
            console.print(f"  {advice}{gain}", soft_wrap=True)
        console.print("  If the script has a flag for one, time it with --try 'FLAG VALUE'.")
    print_ending(console, tuning)
    if tuning.patch:
        console.print(f"Patch:  git apply -p0 {plain(shlex.quote(tuning.patch))}", soft_wrap=True)


def print_ending(console: Console, result: Tuning | Judgement) -> None:
    if result.warnings:
        console.print()
    for warning in result.warnings:
        text = Text.assemble(("Warning: ", "yellow"), plain(warning.message))
        console.print(text, soft_wrap=True)
    times_run = "once" if result.runs == 1 else f"{result.runs} times"
    console.print(f"\nThe command ran {times_run}, in {duration(result.seconds)}.")
    if result.report:
        console.print(f"Report: {plain(result.report)}", soft_wrap=True)
    elif isinstance(result, Tuning):
        profile = shlex.quote(f"{result.folder}/profile")
        console.print(f"Next:   trainprof view {plain(profile)}", soft_wrap=True)


def _list_rows(trials: list[Trial]) -> list[list[str | Text]]:
    rows: list[list[str | Text]] = [["Change", "Predicted", "Measured", "Runs", "Training", ""]]
    shown: set[str] = set()
    for trial in sorted(
        trials, key=lambda t: (not t.kept, -(t.measured.value if t.measured else 0))
    ):
        measured = _describe_ratio(trial.measured)
        if trial.together_with and trial.measured:
            measured = (
                "with the above" if shown & {*trial.together_with} else f"{measured} together"
            )
        shown.add(trial.id)
        losses = trial.learning.verdict.replace("-", " ") if trial.learning else "-"
        outcome = Text(*_OUTCOMES[trial.outcome])
        rows.append(
            [
                trial.title,
                _describe_ratio(trial.predicted),
                measured,
                str(trial.runs),
                losses,
                outcome,
            ]
        )
    return rows


def _print_remarks(console: Console, trials: list[Trial]) -> None:
    remarks = [f"{trial.title}: {trial.reason}" for trial in trials if trial.reason]
    if any(trial.outcome == "changed-losses" for trial in trials):
        remarks.append("A change that is refused is kept only with --keep-changed.")
    if any(trial.judged_on for trial in trials):
        remarks.append(
            "Each change is measured against those that were kept before it. One that leaves "
            "compute alone is kept if its own phase shrank. The total is by the wall clock."
        )
    if remarks:
        console.print()
    for remark in remarks:
        console.print(plain(remark), style="dim", soft_wrap=True)


def _print_edit(console: Console, edit: Step) -> None:
    if edit.where:
        console.print(f"   {plain(edit.where)}", style="dim", soft_wrap=True)
    old = (edit.before or "").expandtabs(4).splitlines()
    new = (edit.after or "").expandtabs(4).splitlines()
    lines = textwrap.dedent("\n".join(old + new)).splitlines()
    added = ("+", "green") if edit.where else ("$", "")
    for line, (sign, style) in zip(
        lines, [("-", "red")] * len(old) + [added] * len(new), strict=False
    ):
        console.print(f"   {sign} {plain(line)}", style=style, soft_wrap=True)


def _describe_ratio(ratio: Ratio | None) -> str:
    return describe_ratio(ratio) if ratio else "-"


def describe_learning(learning: Learning | None) -> str:
    """With what the proof covered."""
    if learning is None:
        return "Training was not compared."
    covered = count(learning.iterations, "iteration")
    if learning.job_iterations == learning.iterations:
        covered = f"all {covered}"
    elif learning.reached_end:
        covered = f"{learning.iterations:,} of {learning.job_iterations:,} iterations, to the end"
    verdict = learning.verdict.replace("-", " ")
    return plain(f"Training: {verdict} in {covered}. {learning.detail or ''}".strip())
