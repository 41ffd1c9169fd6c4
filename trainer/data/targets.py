"""The numeric columns of a CSV, with either decimal mark."""

import math
import re
import shlex
from collections.abc import Sequence

from ..console import notify
from ..errors import TrainerError
from .sheets import Sheet, refuse_rows

# The heading of a column that numbers the rows, such as `id`, `patientId`, `Nr` or `index`.
_ROW_LABEL = re.compile(
    r"(?i:|#|n[or]\.?|row|unnamed: \d+|(.*[ _.-])?(id|idx)|index|(image|img|file|patient)id)"
    r"|.*[a-z](Id|ID)"
)
# By decimal mark. Thousands may be set off by the other mark, an apostrophe or a space.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{grouping}'\u2019\s]\d{{3}})+|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, grouping in ((".", ","), (",", "."))
}


def read_targets(
    sheet: Sheet, wanted: Sequence[str] = (), decimal: str = "auto"
) -> tuple[tuple[str, ...], list[tuple[float, ...]]]:
    """Return the names of the target columns, and each row's values."""
    columns = _choose_columns(sheet, wanted)
    marks = {
        column: {"point": ".", "comma": ","}.get(decimal) or _infer_mark(sheet, column)
        for column in columns
    }
    values, faults = [], []
    for row in sheet.rows:
        numbers = []
        for column, name in columns.items():
            cell = row.get(column)
            if (number := _parse_number(cell, marks[column])) is not None:
                numbers.append(number)
            elif _is_number(cell):
                faults.append(
                    f"line {row.line}: {name} is {cell!r}, but the decimal mark is "
                    f"{marks[column]!r} (see --decimal)"
                )
            else:
                found = repr(cell) if cell else "empty"
                faults.append(f"line {row.line}: {name} is {found}, not a number")
        values.append(tuple(numbers))
    refuse_rows(sheet.path, faults)
    return tuple(columns.values()), values


def _choose_columns(sheet: Sheet, wanted: Sequence[str]) -> dict[int, str]:
    header = sheet.header
    names = {
        column: header.get(column) if header else f"column {column + 1}"
        for column in range(len((header or sheet.rows[0]).cells))
        if column != sheet.image_column
    }
    if wanted:
        return {_find_column(sheet, names, name): name for name in wanted}

    chosen = {
        column: name
        for column, name in names.items()
        if not _ROW_LABEL.fullmatch(name) and any(_is_number(row.get(column)) for row in sheet.rows)
    }
    if not chosen:
        row = sheet.rows[0]
        raise TrainerError(
            f"{sheet.path} has no column of plain numbers to learn: line {row.line} holds "
            f"{row.cells}. Name one with --target; to classify, sort the images into class folders."
        )
    # No name tells a measurement from a fold, a year or a serial number.
    if len(chosen) > 1:
        flags = " ".join(f"--target {shlex.quote(name)}" for name in chosen.values())
        raise TrainerError(
            f"{sheet.path} has {len(chosen)} columns of numbers, and some may be ids or dates. "
            f"Name those to predict, from: {flags}"
        )
    if others := [name for column, name in names.items() if name and column not in chosen]:
        notify(f"Columns not used as targets: {', '.join(others)}. Choose with --target.")
    return chosen


def _find_column(sheet: Sheet, names: dict[int, str], wanted: str) -> int:
    exact = [column for column, name in names.items() if name == wanted]
    found = exact or [c for c, name in names.items() if name.casefold() == wanted.casefold()]
    if not found:
        choices = ", ".join(filter(None, names.values()))
        raise TrainerError(f"{sheet.path} has no column {wanted!r}. Choose from {choices}.")
    if len(found) > 1:
        raise TrainerError(f"{sheet.path} has {len(found)} columns {wanted!r}. Rename all but one.")
    return found[0]


def _infer_mark(sheet: Sheet, column: int) -> str:
    """Let the values that can be read in only one way decide for the whole column."""
    votes = {".": 0, ",": 0}
    unclear = None
    for row in sheet.rows:
        point, comma = (_parse_number(row.get(column), mark) for mark in ".,")
        if point is None or comma is None:
            votes["."] += point is not None
            votes[","] += comma is not None
        elif point != comma:
            unclear = unclear or row
    if any(votes.values()) or unclear is None:
        return max(votes, key=votes.__getitem__)
    # Spreadsheets use semicolons just where the comma is the decimal mark.
    usual, other = ",." if sheet.delimiter == ";" else ".,"
    if other in (cell := unclear.get(column)):
        raise TrainerError(
            f"{sheet.path}, line {unclear.line}: the {other!r} in {cell} may mark decimals or "
            "thousands. Give --decimal point or --decimal comma."
        )
    return usual


def _is_number(cell: str) -> bool:
    return any(_parse_number(cell, mark) is not None for mark in ".,")


def _parse_number(cell: str, mark: str) -> float | None:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBERS[mark].fullmatch(text):
        return None
    number = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
    return number if math.isfinite(number) else None
