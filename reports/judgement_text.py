"""The verdict of `trainprof try` in the terminal."""

from typing import IO

from trainprof.profiler.units import duration, milliseconds, plain, size
from trainprof.profiler.verdict.trying.try_result import Judgement

from .comparison_text import describe_phase_verdict
from .tables import print_table
from .terminal import open_console
from .tuning_text import describe_learning, print_ending

_MOST_DIFFERENCES = 8


def print_judgement(judgement: Judgement, stream: IO[str]) -> None:
    console, learning = open_console(stream), judgement.learning

    def say(text: str, style: str = "") -> None:
        console.print(plain(text), style=style, soft_wrap=True)

    console.print()
    say(judgement.summary, "bold green" if judgement.accepted else "bold")
    if judgement.before_seconds and judgement.after_seconds and learning:
        before, after = map(duration, (judgement.before_seconds, judgement.after_seconds))
        say(f"It takes {after} instead of {before}, by {judgement.pairs} runs a side.")
        if judgement.before_peak_bytes and judgement.after_peak_bytes:
            before, after = map(size, (judgement.before_peak_bytes, judgement.after_peak_bytes))
            say(f"Its memory peaks at {after} instead of {before}.")
        if not learning.differences:
            say(describe_learning(learning))
        else:
            console.print("\nWhat differs", style="bold")
            for each in learning.differences[:_MOST_DIFFERENCES]:
                say(f"  {each.detail}")
            if not judgement.accepted:
                say("  If you mean all of that, add --keep-changed.", "dim")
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
    print_table(console, [("ms an iteration", "Before", "After", ""), *rows], numbers=(1, 2))
    if judgement.slowest:
        console.print()
        say(f"Slowest now: {judgement.slowest}", "bold")
    for number, finding in enumerate(judgement.next_steps, 1):
        where = f" ({finding.where})" if finding.where else ""
        say(f"{number}. {finding.action or finding.title}{where}")
    print_ending(console, judgement)
