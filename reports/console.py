"""Prints sentences, warnings and tables, for every command."""

from collections.abc import Collection, Sequence
from typing import IO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainprof.profiler.store.records import ReportWarning
from trainprof.profiler.units import strip_controls

_PIPE_COLUMNS = 110


class PlainConsole(Console):
    """Names and source lines stay text: nothing in them is read as markup or as a control code."""

    def __init__(self, stream: IO[str]) -> None:
        width = None if stream.isatty() else _PIPE_COLUMNS
        super().__init__(
            file=stream,
            width=width,
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
        )

    def print_line(self, text: str, style: str = "") -> None:
        """The line is not wrapped, so that it can be pasted or searched for."""
        self.print(strip_controls(text), style=style, soft_wrap=True)

    def print_heading(self, text: str) -> None:
        self.print()
        self.print_line(text, "bold")

    def print_warnings(self, warnings: Sequence[ReportWarning], wrap: bool = False) -> None:
        if warnings:
            self.print()
        for warning in warnings:
            text = Text.assemble(("Warning: ", "yellow"), strip_controls(warning.message))
            self.print(text, soft_wrap=not wrap)

    def print_table(
        self,
        rows: Sequence[Sequence[str | Text]],
        numbers: Collection[int] = (),
        unbroken: Collection[int] = (),
    ) -> None:
        """Print a blank line and the table, or nothing if there is only the heading in `rows`.

        The columns in `numbers` are aligned right. Those in `unbroken` keep to one line.
        """
        if len(rows) < 2:
            return
        heading, *body = ([_make_plain(cell) for cell in row] for row in rows)
        table = Table(box=None, pad_edge=False, header_style="bold")
        for column, title in enumerate(heading):
            table.add_column(
                title,
                justify="right" if column in numbers else "left",
                overflow="fold",
                no_wrap=column in unbroken,
            )
        for row in body:
            table.add_row(*row)
        self.print()
        for segments in self.render_lines(table, pad=False):
            line = Text.assemble(*((each.text, each.style or "") for each in segments))
            line.rstrip()  # Rich pads the last column too.
            self.print(line, soft_wrap=True)


def _make_plain(cell: str | Text) -> Text:
    return (
        Text(strip_controls(cell.plain), cell.style)
        if isinstance(cell, Text)
        else Text(strip_controls(cell))
    )
