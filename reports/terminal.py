"""The summary in the terminal. The fixes come last, where the eye is when a command ends."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from trainprof.profiler.analysis.schema import Finding, Report, Split
from trainprof.profiler.store.folder import REPORT
from trainprof.profiler.store.records import IMPORTED
from trainprof.profiler.units import NOT_MEASURED, milliseconds, percent, strip_controls

from . import device_text, memory_text, phrases, sentences
from .console import PlainConsole
from .forecast_text import describe_failure, describe_forecast
from .palette import PHASE_COLOURS

_PIPE_COLUMNS = 80  # of a summary that goes to a file or a pipe
_MOST_COLUMNS = 100
_BAR_COLUMNS = 20
_LEAST_PART_SHARE = 0.02  # of the loop, for a part to be worth a row
_FULL_FINDINGS = 3
_MOST_FINDINGS = 8
_MOST_FIX_LINES = 6


def print_summary(
    report: Report, folder: Path, stream: IO[str], write_page: Callable[[], None] = lambda: None
) -> None:
    """The page takes a while to write, so the summary does not wait for it."""
    console = PlainConsole(stream)
    console.width = min(console.width, _MOST_COLUMNS) if stream.isatty() else _PIPE_COLUMNS
    with console.capture() as captured:
        for block in _list_blocks(report, folder, console.options.ascii_only):
            console.print()
            console.print(block, crop=False)
        console.print_warnings(report.warnings, wrap=stream.isatty())  # A log keeps one to a line.
        console.print()
    try:
        _write(console, captured.get(), stream)
    finally:
        write_page()
    with console.capture() as captured:
        console.print_line(f"Report: {folder / REPORT}")
        if report.origin != IMPORTED:  # A trace has no stacks to view.
            console.print_line(f"Next:   trainprof view {shlex.quote(str(folder))}")
    _write(console, captured.get(), stream)


def _write(console: Console, text: str, stream: IO[str]) -> None:
    output = "".join(line.rstrip() + "\n" for line in text.splitlines())
    if console.options.ascii_only:
        output = output.replace("…", "~")
    stream.write(output.encode(console.encoding, "replace").decode(console.encoding))
    stream.flush()


def _list_blocks(report: Report, folder: Path, ascii_only: bool) -> Iterator[RenderableType]:
    for failure in describe_failure(report):
        # The frame makes it stand out in a log too, where there is no colour.
        yield Panel(Text(strip_controls(failure), "bold red"), border_style="red")
    if memory := memory_text.describe_out_of_memory(report):
        yield Text(strip_controls(memory), "bold red")
        remedies = [f"- {each}" for each in memory_text.list_remedies(report.memory)]
        details = filter(None, [memory_text.describe_top_lines(report.memory), *remedies])
        yield Text("\n".join(map(strip_controls, details)))
    yield Group(
        Text(sentences.describe_headline(report), "bold"),
        sentences.describe_extent(report),
        *sentences.describe_rates(report),
    )
    if report.window.seconds:
        yield _tabulate_phases(report, ascii_only)
    if facts := _list_facts(report):
        yield "\n".join(map(strip_controls, facts))
    if (lines := _tabulate_lines(report)).row_count:
        yield Group(Text("Your hottest lines", "bold"), lines)
    if (layers := _tabulate_layers(report)).row_count:
        yield layers
    if outlook := sentences.describe_outlook(report):
        yield Text(strip_controls(outlook), "bold")
    for number, finding in enumerate(report.findings[:_FULL_FINDINGS], 1):
        yield Group(_name_finding(number, finding), *_explain_finding(finding))
    if len(report.findings) > _FULL_FINDINGS:
        numbered = enumerate(report.findings[_FULL_FINDINGS:_MOST_FINDINGS], _FULL_FINDINGS + 1)
        yield Group(
            *(_name_finding(number, finding) for number, finding in numbered),
            Text(f"The report explains all {len(report.findings)}.", "dim"),
        )
    if steps := list(_list_plan_commands(report, folder)):
        yield Group(*steps)
    if offer := sentences.offer_experiments(report):
        titles = (
            _indent_under("-", Text(strip_controls(each.title))) for each in report.experiments
        )
        yield Group(Text(offer[0], "bold"), *titles, _name_command("Try them", offer[1]))


def _list_plan_commands(report: Report, folder: Path) -> Iterator[Text]:
    if report.plan and report.plan.patch:
        yield _name_command("Patch", shlex.join(["trainprof", "report", str(folder), "--patch"]))
    if report.plan and (command := sentences.join_new_command(report, report.plan.command)):
        yield _name_command("Then run" if report.plan.patch else "Run", command)
    for proof, numbers in sentences.group_proofs(report).items():
        yield _name_command(f"Prove and patch {sentences.name_fixes(numbers)}", proof)


def _name_command(label: str, command: str) -> Text:
    """The command stays on one line, so that it can be pasted."""
    return Text.assemble(
        f"{label}: ", (strip_controls(command), "cyan"), no_wrap=True, overflow="ignore"
    )


def _tabulate_phases(report: Report, ascii_only: bool) -> Table:
    main = sentences.main_split(report)
    splits = {
        f"{title}\nms/iteration" if split.iterations else "Estimated\nms": split
        for title, split in sentences.list_splits(report).items()
    }
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("\nPhase", no_wrap=True, max_width=22)
    for header in splits:
        table.add_column(header, justify="right", no_wrap=True)
        table.add_column("", justify="right", no_wrap=True)
    # The one column that may wrap is the one that gives way in a narrow terminal.
    table.add_column("")
    for name in sentences.list_phases(report):
        phase = main.phases[name]
        bar = ("#" if ascii_only else "█") * round((phase.share or 0) * _BAR_COLUMNS)
        cells = [cell for split in splits.values() for cell in list_phase_cells(split, name)]
        table.add_row(name, *cells, Text(bar, PHASE_COLOURS[name], no_wrap=True, overflow="crop"))
        for part, seconds in sentences.list_named_parts(phase):
            share = seconds / main.seconds
            if share >= _LEAST_PART_SHARE:
                table.add_row(
                    f"  {strip_controls(part)}",
                    _format_ms_per_iteration(seconds, main),
                    percent(share),
                    style="dim",
                )
    totals = [
        cell
        for split in splits.values()
        for cell in (_format_ms_per_iteration(split.seconds, split), "")
    ]
    table.add_row("total", *totals, style="bold")
    return table


def list_phase_cells(split: Split, name: str) -> tuple[str, str]:
    phase = split.phases[name]
    if phase.seconds is None:
        return NOT_MEASURED, ""
    return _format_ms_per_iteration(phase.seconds, split), percent(phase.share)


def _format_ms_per_iteration(seconds: float, split: Split) -> str:
    return milliseconds(seconds / (split.iterations or 1))


def _tabulate_lines(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, show_header=False, expand=True)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(overflow="fold", max_width=44)
    table.add_column(no_wrap=True, style="dim", ratio=1)
    previous = None
    for phase, cost, line in sentences.choose_lines(report):
        where, code = phrases.shorten_path(line.where), line.source or line.function
        table.add_row(
            "" if phase == previous else phase, cost, strip_controls(where), strip_controls(code)
        )
        previous = phase
        for callee in sentences.choose_callees(report, phase, line):
            share = percent(callee.seconds / sentences.main_split(report).seconds)
            names = (
                f"  {strip_controls(callee.function)}",
                strip_controls(callee.file.rpartition("/")[2]),
            )
            table.add_row("", share, *names, style="dim")
    return table


def _tabulate_layers(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
    table.add_column("Layers", no_wrap=True, max_width=22)
    table.add_column("Of compute", justify="right", no_wrap=True)
    table.add_column("Of peak", justify="right", no_wrap=True)
    table.add_column("Line", no_wrap=True, max_width=28)
    table.add_column("Mostly in", no_wrap=True, ratio=1)
    for kind in sentences.choose_layers(report):
        names = ", ".join(
            phrases.name_operator(each.name).removeprefix("aten::") for each in kind.main_operators
        )
        shares = percent(kind.share), percent(kind.share_of_peak)
        where = strip_controls(phrases.shorten_path(kind.line or ""))
        table.add_row(strip_controls(kind.kind), *shares, where, Text(strip_controls(names), "dim"))
    return table


def _list_facts(report: Report) -> list[str]:
    ran_out = memory_text.describe_out_of_memory(report)  # Then the top lines come first.
    facts = (
        *describe_forecast(report),
        *sentences.describe_occasional_phases(report),
        *device_text.describe_device(report.device),
        device_text.describe_ranks(report.ranks),
        memory_text.describe_peaks(report.memory),
        None if ran_out else memory_text.describe_top_lines(report.memory),
        memory_text.describe_fit(report.memory) if report.device else None,
    )
    return [fact for fact in facts if fact]


def _name_finding(number: int, finding: Finding) -> Table:
    gain = sentences.split_gain(finding)
    title = Text(strip_controls(finding.title), "bold")
    if gain.figure:
        detail = f"({gain.detail})" if finding.speedup else gain.detail
        title = Text.assemble(title, ": ", (gain.figure, "bold green"), f" {detail}")
    return _indent_under(f"{number}.", title)


def _explain_finding(finding: Finding) -> Iterator[RenderableType]:
    if finding.where:
        yield Text(f"   {strip_controls(finding.where)}", no_wrap=True, overflow="ignore")
    yield _indent_under("", Text(strip_controls(finding.evidence), "dim"))
    if finding.action:
        yield _indent_under("", Text.assemble(("Fix: ", "bold"), strip_controls(finding.action)))
    lines = finding.fix.splitlines()
    if len(lines) > _MOST_FIX_LINES:  # Half of a fix would be worse than none.
        yield _indent_under("", Text("The report has the code.", "dim"))
        lines = []
    for line in lines:
        yield Text(f"     {strip_controls(line)}", "cyan", no_wrap=True, overflow="ignore")
    if finding.trade_off:
        yield _indent_under(
            "", Text.assemble(("Trade-off: ", "bold"), strip_controls(finding.trade_off))
        )


def _indent_under(label: str, text: Text) -> Table:
    table = Table.grid()
    table.add_column(width=3)
    table.add_column(overflow="fold")
    table.add_row(label, text)
    return table
