"""The progress and the results of `tune` and `try` in the terminal."""

import shlex
import textwrap
import time
from itertools import groupby
from typing import IO

from rich.text import Text

from trainprof.profiler.analysis.schema import Ratio
from trainprof.profiler.units import count, duration, milliseconds, size, strip_controls
from trainprof.profiler.verdict.proof.trial_record import Learning
from trainprof.profiler.verdict.trying.try_result import TryResult
from trainprof.profiler.verdict.tuning.tune_result import Step, Trial, Tuning

from .comparison_text import describe_phase_verdict
from .console import PlainConsole
from .phrases import describe_ratio
from .sentences import describe_action

_MOST_DIFFERENCES = 8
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
        self._console = PlainConsole(stream)
        self._started = time.monotonic()

    def say(self, notice: str) -> None:
        self._console.print_line(notice)

    def begin(self, activity: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        self._console.print(f"{minutes:3}:{seconds:02}  {strip_controls(activity)}", style="dim")


def print_tuning(tuning: Tuning, stream: IO[str]) -> None:
    console = PlainConsole(stream)
    console.print_heading(tuning.summary)
    if tuning.before_ms and tuning.after_ms:
        before, after = duration(tuning.before_ms / 1e3), duration(tuning.after_ms / 1e3)
        console.print_line(f"An iteration takes {after} instead of {before}.")
        console.print_line(describe_learning(tuning.learning))
    if tuning.trials:
        console.print_table(_list_rows(tuning.trials), numbers=(3,), unbroken=(1, 2, 5))
        _print_remarks(console, tuning.trials)
    if trades := [each for each in tuning.trials if each.kept and each.trade_off]:
        console.print_heading("What the kept changes trade away")
    for each in trades:
        console.print_line(f"  {each.title}: {each.trade_off}")
    if tuning.edits:
        console.print_heading("To make it permanent")
    for number, (action, edits) in enumerate(groupby(tuning.edits, lambda x: x.action), 1):
        console.print_line(f"{number}. {action}")
        for edit in edits:
            _print_edit(console, edit)
    if tuning.untried:
        console.print_heading("Advice that was not tried")
        for finding in tuning.untried:
            gain = f" (predicted {finding.speedup.value:.2f}x)" if finding.speedup else ""
            where = f"{finding.where}: " if finding.where else ""
            console.print_line(f"  {where}{finding.action or finding.title}{gain}")
        console.print("  If the script has a flag for one, time it with --try 'FLAG VALUE'.")
    print_ending(console, tuning)
    if tuning.patch:
        console.print_line(f"Patch:  git apply -p0 {shlex.quote(tuning.patch)}")


def print_ending(console: PlainConsole, result: Tuning | TryResult) -> None:
    console.print_warnings(result.warnings)
    times_run = "once" if result.runs == 1 else f"{result.runs} times"
    console.print(f"\nThe command ran {times_run}, in {duration(result.seconds)}.")
    if result.report:
        console.print_line(f"Report: {result.report}")
    elif isinstance(result, Tuning):
        profile = shlex.quote(f"{result.folder}/profile")
        console.print_line(f"Next:   trainprof view {profile}")


def _list_rows(trials: list[Trial]) -> list[list[str | Text]]:
    rows: list[list[str | Text]] = [["Change", "Predicted", "Measured", "Runs", "Training", ""]]
    shown: set[str] = set()
    best_first = sorted(trials, key=lambda x: (not x.kept, -x.measured.value if x.measured else 0))
    for trial in best_first:
        measured = _describe_ratio(trial.measured)
        if trial.together_with and trial.measured:
            measured = (
                "with the above" if shown & {*trial.together_with} else f"{measured} together"
            )
        shown.add(trial.id)
        training = trial.learning.verdict.replace("-", " ") if trial.learning else "-"
        outcome = Text(*_OUTCOMES[trial.outcome])
        rows.append(
            [
                trial.title,
                _describe_ratio(trial.predicted),
                measured,
                str(trial.runs),
                training,
                outcome,
            ]
        )
    return rows


def _print_remarks(console: PlainConsole, trials: list[Trial]) -> None:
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
        console.print_line(remark, "dim")


def _print_edit(console: PlainConsole, edit: Step) -> None:
    if edit.where:
        console.print_line(f"   {edit.where}", "dim")
    old = (edit.before or "").expandtabs(4).splitlines()
    new = (edit.after or "").expandtabs(4).splitlines()
    lines = textwrap.dedent("\n".join(old + new)).splitlines()
    added = ("+", "green") if edit.where else ("$", "")
    for index, line in enumerate(lines):
        sign, style = ("-", "red") if index < len(old) else added
        console.print_line(f"   {sign} {line}", style)


def _describe_ratio(ratio: Ratio | None) -> str:
    return describe_ratio(ratio) if ratio else "-"


def describe_learning(learning: Learning | None) -> str:
    """Whether training was the same, and in how many iterations that was checked."""
    if learning is None:
        return "Training was not compared."
    covered = count(learning.iterations, "iteration")
    if learning.job_iterations == learning.iterations:
        covered = f"all {covered}"
    elif learning.reached_end:
        covered = f"{learning.iterations:,} of {learning.job_iterations:,} iterations, to the end"
    verdict = learning.verdict.replace("-", " ")
    return f"Training: {verdict} in {covered}. {learning.detail or ''}".strip()


def print_judgement(judgement: TryResult, stream: IO[str]) -> None:
    console, learning = PlainConsole(stream), judgement.learning
    console.print()
    console.print_line(judgement.summary, "bold green" if judgement.accepted else "bold")
    if judgement.before_seconds and judgement.after_seconds and learning:
        before, after = map(duration, (judgement.before_seconds, judgement.after_seconds))
        runs = count(judgement.pairs, "run")
        console.print_line(f"It takes {after} instead of {before}, by {runs} a side.")
        if judgement.before_peak_bytes and judgement.after_peak_bytes:
            before, after = map(size, (judgement.before_peak_bytes, judgement.after_peak_bytes))
            console.print_line(f"Its memory peaks at {after} instead of {before}.")
        if not learning.differences:
            console.print_line(describe_learning(learning))
        else:
            console.print_heading("What differs")
            for each in learning.differences[:_MOST_DIFFERENCES]:
                console.print_line(f"  {each.detail}")
            if not judgement.accepted:
                console.print_line("  If you mean all of that, add --keep-changed.", "dim")
    rows = [
        (
            name,
            *(milliseconds(each / 1e3) or "" for each in (phase.before_ms, phase.after_scaled_ms)),
            describe_phase_verdict(phase),
        )
        for name, phase in judgement.phases.items()
        if phase.before_ms is not None and phase.after_scaled_ms is not None
        if phase.before_ms or phase.after_scaled_ms
    ]
    console.print_table([("ms an iteration", "Before", "After", ""), *rows], numbers=(1, 2))
    if judgement.slowest:
        console.print_heading(f"Slowest now: {judgement.slowest}")
    for number, finding in enumerate(judgement.next_steps, 1):
        console.print_line(f"{number}. {describe_action(finding)}")
    print_ending(console, judgement)
