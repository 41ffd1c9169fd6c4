"""Reading a CSV of image paths as people and spreadsheets write it."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .console import list_some
from .errors import TrainerError
from .folders import Locator
from .images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES

# The comma comes last to lose a tie, because it also serves as a decimal mark.
_DELIMITERS = "\t;|,"
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def get(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def count_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Sheet:
    """A CSV whose every data row names an image that exists."""

    path: Path
    delimiter: str
    all_rows: list[Row]
    header: Row | None
    rows: list[Row]
    image_column: int
    images: list[Path]


def read_sheet(path: Path) -> Sheet:
    text = _read_text(path)
    delimiter = max(_DELIMITERS, key=lambda mark: _count_plausible_rows(path, text[:65536], mark))
    all_rows = _split_rows(path, text, delimiter)
    filled = [row for row in all_rows if row.count_filled() and not _is_comment(row)]
    votes = Counter(
        column for row in filled for column, cell in enumerate(row.cells) if _names_image(cell)
    )
    if not votes:
        raise TrainerError(
            f"{path} names no images. It should be a CSV with rows like: photos/a.jpg,1.5"
        )
    column = votes.most_common(1)[0][0]

    first = next(index for index, row in enumerate(filled) if _names_image(row.get(column)))
    while first and _has_only_numbers(filled[first - 1], column):
        first -= 1  # A data row with a faulty path must be reported, not taken for a title.
    # Titles and a row of units have fewer cells than the header has.
    headings = [row for row in filled[:first] if row.get(column) and row.count_filled() > 1]
    header = max(reversed(headings), key=Row.count_filled, default=None)
    rows = [row for row in filled[first:] if header is None or row.cells != header.cells]

    width = _measure_width(header or rows[0])
    locator = Locator(path.parent.resolve())
    images, faults = [], []
    for row in rows:
        written = row.get(column)
        if _measure_width(row) > width:
            faults.append(
                f"line {row.line}: {_measure_width(row)} cells where {width} are expected; "
                f"put quotes around a value that holds {delimiter!r}"
            )
        elif image := locator.locate(written):
            images.append(image)
        elif written:
            faults.append(f"line {row.line}: no file '{written}' (paths start at the CSV's folder)")
        else:
            faults.append(f"line {row.line}: the image path is empty")
    refuse_rows(path, faults)
    return Sheet(path, delimiter, all_rows, header, rows, column, images)


def refuse_rows(path: Path, faults: Sequence[str]) -> None:
    if faults:
        raise TrainerError(f"Mend or remove these rows of {path}:\n  " + list_some(faults, "\n  "))


def format_sheet(sheet: Sheet, new_paths: Sequence[str | None]) -> str:
    """Write the sheet out with other image paths. A row whose path is None is left out."""
    by_line = {row.line: path for row, path in zip(sheet.rows, new_paths, strict=True)}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=sheet.delimiter, lineterminator="\n")
    column = sheet.image_column
    for row in sheet.all_rows:
        if row.line not in by_line:
            writer.writerow(row.cells)
        elif path := by_line[row.line]:
            writer.writerow([*row.cells[:column], path, *row.cells[column + 1 :]])
    return text.getvalue()


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise TrainerError(f"Cannot read {path}: {error.strerror}. Check its rights.") from error
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")  # What Excel writes in the West.
    if "\0" in text:
        raise TrainerError(f"{path} is not text. Give a folder of images, or save it as a CSV.")
    return text.rstrip("\x1a")


def _split_rows(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise TrainerError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from error
    return rows


def _count_plausible_rows(path: Path, text: str, delimiter: str) -> int:
    rows = _split_rows(path, text, delimiter)
    return sum(len(row.cells) > 1 and any(map(_names_image, row.cells)) for row in rows)


def _names_image(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES + OTHER_IMAGE_SUFFIXES)


def _is_comment(row: Row) -> bool:
    return row.get(0).startswith("#") and not any(map(_names_image, row.cells))


def _has_only_numbers(row: Row, image_column: int) -> bool:
    others = [row.get(column) for column in range(len(row.cells)) if column != image_column]
    return any(others) and all(_NUMERIC.fullmatch(cell) for cell in others if cell)


def _measure_width(row: Row) -> int:
    return max(column + 1 for column in range(len(row.cells)) if row.get(column))
