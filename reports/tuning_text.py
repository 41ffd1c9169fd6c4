"""The progress and the result of `trainprof tune` in the terminal."""

import shlex
import textwrap
import time
from itertools import groupby
from typing import IO

from rich.console import Console
from rich.text import Text

from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.units import duration, plain
from trainprof.profiler.verdict.tuning.records import Learning, Step, Trial, Tuning

from .sentences import describe_ratio
from .tables import print_table
from .terminal import open_console

_OUTCOMES = {
    "kept": ("kept", "bold green"),
    "no-gain": ("no gain", ""),
    "slower": ("slower", "red"),
    "unclear": ("unclear", "yellow"),
    "changed-losses": ("not kept", "yellow"),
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
        console.print(f"Losses: {_describe_learning(tuning.learning)}.")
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
    if tuning.warnings:
        console.print()
    for warning in tuning.warnings:
        text = Text.assemble(("Warning: ", "yellow"), plain(warning.message))
        console.print(text, soft_wrap=True)

    times_run = "once" if tuning.runs == 1 else f"{tuning.runs} times"
    console.print(f"\nThe command ran {times_run}, in {duration(tuning.seconds)}.")
    if tuning.report:
        console.print(f"Report: {plain(tuning.report)}", soft_wrap=True)
    else:
        profile = shlex.quote(f"{tuning.folder}/profile")
        console.print(f"Next:   trainprof view {plain(profile)}", soft_wrap=True)
    if tuning.patch:
        console.print(f"Patch:  git apply -p0 {plain(shlex.quote(tuning.patch))}", soft_wrap=True)


def _list_rows(trials: list[Trial]) -> list[list[str | Text]]:
    rows: list[list[str | Text]] = [["Change", "Predicted", "Measured", "Runs", "Losses", ""]]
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
        remarks.append("A change that alters the losses is kept only with --keep-changed.")
    if any(trial.judged_on for trial in trials):
        remarks.append(
            "In its own trial, a change that leaves compute alone is measured by the phases that "
            "it moves. Fresh runs are measured by the wall clock."
        )
    for trial in trials:
        if trial.learning and trial.learning.verdict == "no-difference-seen":
            count = trial.learning.iterations
            remarks.append(f"No difference seen: in {count} iterations. Convergence is untested.")
            break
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


def _describe_learning(learning: Learning | None) -> str:
    if learning is None:
        return "not checked"
    if learning.verdict == "no-difference-seen":
        return f"no difference seen in {learning.iterations} iterations (convergence untested)"
    return f"{learning.verdict} in {learning.iterations} iterations"
