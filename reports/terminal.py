"""The summary in the terminal."""

import shlex
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainprof.profiler.analysis.report import Report, Split
from trainprof.profiler.store.folder import REPORT

from .palette import PHASE_COLOURS
from .sentences import headline, occurrences
from .units import NOT_MEASURED, duration, milliseconds, percent, plain

_BAR_COLUMNS = 20
_LEAST_SHARE = 0.01  # of the window, for a part or a line to be worth a row
_LINES_PER_PHASE = 3


def open_console(stream: IO[str]) -> Console:
    """Names and source lines stay text: nothing in them is read as markup."""
    width = None if stream.isatty() else 110
    return Console(
        file=stream, width=width, markup=False, emoji=False, highlight=False, force_jupyter=False
    )


def print_summary(report: Report, folder: Path, stream: IO[str]) -> None:
    console = open_console(stream)
    console.print()
    console.print(headline(report), style="bold")
    if report.window.iterations:
        console.print(
            f"{report.iterations} iterations, after {duration(report.setup_seconds)} of setup."
        )
        console.print()
        console.print(_phase_table(report, console.options.ascii_only))
        if sentences := occurrences(report.whole_run):
            console.print("\n" + "\n".join(sentences))
    lines = _line_table(report)
    if lines.row_count:
        console.print()
        console.print(lines)
    if report.warnings:
        console.print()
    for warning in report.warnings:
        text = Text.assemble(("Warning: ", "yellow"), plain(warning.message))
        console.print(text, soft_wrap=True)
    console.print(f"\nReport: {plain(str(folder / REPORT))}", soft_wrap=True)
    console.print(f"Next:   trainprof view {plain(shlex.quote(str(folder)))}", soft_wrap=True)


def _phase_table(report: Report, ascii_only: bool) -> Table:
    window = report.window
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("\nPhase", no_wrap=True, max_width=32)
    for header in (f"Window {window.start}:{window.stop}", "Whole run"):
        table.add_column(f"{header}\nms/iteration", justify="right")
        table.add_column("", justify="right")
    table.add_column("", no_wrap=True, overflow="crop")
    for name, phase in window.phases.items():
        if phase.seconds == 0 and not report.whole_run.phases[name].seconds:
            continue
        bar = ("#" if ascii_only else "█") * round((phase.share or 0) * _BAR_COLUMNS)
        cells = (*_cells(window, name), *_cells(report.whole_run, name))
        table.add_row(name, *cells, Text(bar, PHASE_COLOURS[name]))
        for part, seconds in phase.parts.items():
            share = seconds / window.seconds
            if share >= _LEAST_SHARE and part != "wait":
                each = milliseconds(seconds / window.iterations)
                table.add_row(f"  {plain(part)}", each, percent(share), style="dim")
    totals = [milliseconds(each.seconds / each.iterations) for each in (window, report.whole_run)]
    table.add_row("total", totals[0], "", totals[1], style="bold")
    return table


def _cells(split: Split, name: str) -> tuple[str, str]:
    phase = split.phases[name]
    if phase.seconds is None:
        return NOT_MEASURED, ""
    return milliseconds(phase.seconds / split.iterations), percent(phase.share)


def _line_table(report: Report) -> Table:
    table = Table(
        box=None,
        pad_edge=False,
        show_header=False,
        title="Your hottest lines",
        title_justify="left",
        title_style="bold",
        expand=True,
    )
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold", max_width=40)
    table.add_column(no_wrap=True, style="dim", ratio=1)
    for phase in (*report.window.phases, "setup"):
        is_setup = phase == "setup"
        whole = (report.setup_seconds or 0) * 10 if is_setup else report.window.seconds
        lines = [
            each for each in report.lines.get(phase, []) if each.seconds >= _LEAST_SHARE * whole
        ]
        for row, line in enumerate(lines[:_LINES_PER_PHASE]):
            cost = duration(line.seconds) if is_setup else percent(line.seconds / whole)
            table.add_row(
                "" if row else phase, cost, plain(line.where), plain(line.source or line.function)
            )
    return table
