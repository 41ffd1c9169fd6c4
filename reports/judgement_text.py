"""The verdict of `trainprof try` in the terminal."""

from typing import IO

from trainprof.profiler.units import count, duration, milliseconds, size
from trainprof.profiler.verdict.trying.try_result import Judgement

from .comparison_text import describe_phase_verdict
from .console import PlainConsole
from .sentences import describe_action
from .tuning_text import describe_learning, print_ending

_MOST_DIFFERENCES = 8


def print_judgement(judgement: Judgement, stream: IO[str]) -> None:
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
