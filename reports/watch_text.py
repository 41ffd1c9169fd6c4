"""A running job's status: a panel that is redrawn in a terminal, and plain lines elsewhere."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trainprof.profiler.analysis.live import Status
from trainprof.profiler.analysis.schema import Finding, Split
from trainprof.profiler.units import duration, size, strip_controls

from .console import PlainConsole
from .phrases import describe_shares, rough_duration
from .sentences import split_gain
from .terminal import list_phase_cells

_MOST_FINDINGS = 5


class StatusDisplay:
    def __init__(self, folder: Path, stream: IO[str]) -> None:
        self._folder = folder
        self._console = PlainConsole(stream)
        self._live = Live(console=self._console, auto_refresh=False) if stream.isatty() else None
        self._last_line = ""
        self._printed: set[str] = set()

    def __enter__(self) -> "StatusDisplay":
        if self._live is not None:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()

    def show(self, status: Status) -> None:
        if self._live is not None:
            self._live.update(Group(*self._list_blocks(status)), refresh=True)
            return
        shares = [f"Recently {_describe_shares(status.recent)}."] if status.recent else []
        line = " ".join([_describe_progress(status), *shares, *_list_facts(status)])
        news = [line] if line != self._last_line else []
        self._last_line = line
        # A log keeps its earlier lines, so the window and each finding are printed once.
        once = {f"{x.id} {x.key}": f"Finding: {_name_finding(x)}" for x in status.findings or ()}
        if (window := status.window) is not None and window.seconds:
            once = {"": f"Window {window.start}:{window.stop}: {_describe_shares(window)}.", **once}
        news += [text for key, text in once.items() if key not in self._printed]
        self._printed |= once.keys()
        for text in (*news, *self._describe_end(status)):
            self._console.print_line(text)

    def _list_blocks(self, status: Status) -> Iterator[RenderableType]:
        yield Text(_describe_progress(status), "bold")
        if status.recent is not None:
            yield from ("", _tabulate_phases(status.recent, status.window), "")
        yield from _list_facts(status)
        if status.findings is not None:
            yield Text("\nFindings so far" + ("" if status.findings else ": none"), "bold")
            for number, finding in enumerate(status.findings[:_MOST_FINDINGS], 1):
                yield strip_controls(f"{number}. {_name_finding(finding)}")
        for text in self._describe_end(status):
            yield f"\n{strip_controls(text)}"

    def _describe_end(self, status: Status) -> list[str]:
        if not status.has_ended:
            return []
        how = "The run has ended."
        if status.exit_code is None:
            how = "The run was killed."
        elif status.exit_code:
            how = f"The run has ended with exit code {status.exit_code}."
        return [f"{how} Next: trainprof report {shlex.quote(str(self._folder))}"]


def _describe_progress(status: Status) -> str:
    if not status.iterations:
        return "No iteration was seen." if status.has_ended else "Waiting for the first iteration."
    total = f" of {status.total_iterations:,}" if status.total_iterations else ""
    parts = [f"Iteration {status.iterations:,}{total}"]
    if status.recent is not None:
        parts.append(f"{duration(status.recent.seconds / status.recent.iterations)} each")
    if status.samples_per_second is not None:
        digits = 0 if status.samples_per_second >= 10 else 2
        parts.append(f"{status.samples_per_second:,.{digits}f} samples/s")
    if status.seconds_left is not None:
        more = " plus the work at each epoch's end" if status.awaits_epoch_end else ""
        parts.append(f"about {rough_duration(status.seconds_left)} left{more}")
    return ", ".join(parts) + "."


def _list_facts(status: Status) -> Iterator[str]:
    if status.resident_bytes is not None:
        yield f"Memory {size(status.resident_bytes)}, at most {size(status.peak_bytes)}."
    if (slowest := status.slowest) is not None:
        yield (
            f"Rank {slowest.rank} is the slowest of {slowest.ranks}: it works for "
            f"{duration(slowest.work_seconds)} an iteration, and the fastest for "
            f"{duration(slowest.fastest_work_seconds)}."
        )
    if status.silent_seconds is not None:
        yield f"Nothing has been written for {int(status.silent_seconds // 60)} min."


def _describe_shares(split: Split) -> str:
    return describe_shares({name: phase.seconds for name, phase in split.phases.items()}, least=0)


def _name_finding(finding: Finding) -> str:
    figure = split_gain(finding).figure
    gain = f": {figure}" if figure else ""
    where = f" ({finding.where})" if finding.where else ""
    return f"{finding.title}{gain}{where}"


def _tabulate_phases(recent: Split, window: Split | None) -> Table:
    splits = {f"Last {recent.iterations}": recent}
    if window is not None and window.iterations:
        splits["Window"] = window
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("\nPhase")
    for header in splits:
        table.add_column(f"{header}\nms/iteration", justify="right")
        table.add_column("", justify="right")
    for name in recent.phases:
        if any(split.phases[name].seconds != 0 for split in splits.values()):
            cells = [cell for split in splits.values() for cell in list_phase_cells(split, name)]
            table.add_row(name, *cells)
    return table
