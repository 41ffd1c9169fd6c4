"""Reading a CSV of image paths as people and spreadsheets write it."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import charset_normalizer

from ..console import list_some
from ..errors import TrainerError
from .images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES

# The comma comes last to lose a tie, because it also serves as a decimal mark.
_DELIMITERS = "\t;|,"
_DELIMITER_SAMPLE_CHARACTERS = 2**16
# Code pages are left out: a few accents cannot tell one from another, or from UTF-8, and a wrong
# guess would garble the names.
_ENCODINGS = ["utf_8", "utf_16"]
_DOS_END_OF_FILE = "\x1a"  # Windows' `copy a.csv+b.csv` appends it.
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_IMAGE_HEADING = re.compile(r"(?:(?:image|img|photo|picture|file|path|name)s?[ _]?)+", re.I)
# A cell in a row of units, which stands between the header and the data.
_UNIT = re.compile(
    r"[(\[].*[)\]]|\W+|°.*|in .+|n/?a|none|text|str(ing)?|int(eger)?|float|number|count|units?"
    r"|([kcmµμun]?(g|m|l|s|v|a|w|j|n|hz|pa|mol)|px|pixels?|deg(rees?)?|rad|lbs?|oz|in|ft|lux|db"
    r"|h|min|sec|(year|yr|month|day|hour|second|gram|meter|metre)s?|usd|eur)(\^?[23²³])?(/.+)?",
    re.IGNORECASE,
)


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
    """The header is optional. Titles, a row of units, blank rows and `#` comments are skipped."""
    text = _read_text(path).rstrip(_DOS_END_OF_FILE)
    sample = text[:_DELIMITER_SAMPLE_CHARACTERS]
    delimiter = max(_DELIMITERS, key=lambda mark: _count_plausible_rows(path, sample, mark))
    all_rows = _split_rows(path, text, delimiter)
    filled = [row for row in all_rows if row.count_filled() and not _is_comment(row)]
    image_counts = Counter(
        column for row in filled for column, cell in enumerate(row.cells) if _names_image(cell)
    )
    if not image_counts:
        raise TrainerError(
            f"{path} names no images. It should be a CSV in UTF-8, with rows like: photos/a.jpg,1.5"
        )
    column = image_counts.most_common(1)[0][0]

    first = next(index for index, row in enumerate(filled) if _names_image(row.get(column)))
    # A data row with a faulty path must be reported, not taken for a title.
    while first and _is_data(filled[first - 1], column, filled[: first - 1]):
        first -= 1
    header = _find_header(filled[:first], column)
    rows = [row for row in filled[first:] if header is None or row.cells != header.cells]

    width = _measure_width(header or rows[0])
    locator = _Locator(path.parent.resolve())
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
        raise TrainerError(f"Fix or remove these rows of {path}:\n  " + list_some(faults, "\n  "))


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
        raise TrainerError(
            f"Cannot read {path}: {error.strerror}. Check its permissions."
        ) from error
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise TrainerError(
            f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8, which Excel calls "
            '"CSV UTF-8", or give a folder of images.'
        )
    return str(decoded)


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


def _find_header(above: list[Row], image_column: int) -> Row | None:
    """Pick the names from the rows above the data, which may hold titles and units too."""
    units = [
        row
        for previous, row in pairwise(above)
        if previous.line == row.line - 1
        and previous.count_filled() >= row.count_filled()
        and _measure_width(previous) >= _measure_width(row)
        and all(map(_UNIT.fullmatch, _list_other_cells(row, image_column)))
    ]
    # pandas leaves the paths without a heading where they are its index.
    headings = [row for row in above if _measure_width(row) > 1 and row not in units]
    return max(
        reversed(headings),
        key=lambda row: (
            len(_list_other_cells(row, image_column)),
            bool(_IMAGE_HEADING.fullmatch(row.get(image_column))),
            bool(row.get(image_column)),
        ),
        default=None,
    )


def _is_data(row: Row, image_column: int, above: list[Row]) -> bool:
    """Whether a row that names no image holds values all the same."""
    numeric = [bool(_NUMERIC.fullmatch(cell)) for cell in _list_other_cells(row, image_column)]
    if _IMAGE_HEADING.fullmatch(row.get(image_column)):
        return False  # Numbers may name its columns, as in image,450,550.
    if any(
        _IMAGE_HEADING.fullmatch(other.get(image_column)) and other.count_filled() > len(numeric)
        for other in above
    ):
        return any(numeric)
    cells = [cell.strip() for cell in row.cells if cell.strip()]
    is_pandas_header = cells == [str(number) for number in range(len(cells))]
    return bool(numeric) and all(numeric) and not is_pandas_header


def _list_other_cells(row: Row, image_column: int) -> list[str]:
    cells = (row.get(column) for column in range(len(row.cells)) if column != image_column)
    return [cell for cell in cells if cell]


def _measure_width(row: Row) -> int:
    return max(column + 1 for column in range(len(row.cells)) if row.get(column))


class _Locator:
    """Finds the files that a CSV names, although it may have been written on Windows or a Mac."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._origins: dict[Path, str] = {}

    def locate(self, written: str) -> Path | None:
        text = written.replace("\\", "/")
        for candidate in (written, text):
            if os.path.isfile(path := self._folder / os.path.expanduser(candidate)):
                return _resolve_parent_steps(path)
        parts = [part for part in text.split("/") if part not in ("", ".")]
        # An absolute path from another machine: look for its longest tail beside the CSV.
        absolute = re.match(r"/|[A-Za-z]:/", text)
        for start in range(len(parts) if absolute else 1):
            if found := self._follow(parts[start:]):
                # Two different paths with the same tail cannot both mean this file.
                origin = _fold_case("/".join(parts[:start]))
                return found if self._origins.setdefault(found, origin) == origin else None
        return None

    def _follow(self, parts: list[str]) -> Path | None:
        """Walk down from the CSV's folder, whatever the case and the encoding of accents."""
        path = self._folder
        for part in parts:
            if not os.path.exists(path / part):
                matches = self._list(path).get(_fold_case(part), [])
                if len(matches) != 1:
                    return None
                part = matches[0]
            path /= part
        return _resolve_parent_steps(path) if os.path.isfile(path) else None

    def _list(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in os.listdir(folder) if os.path.isdir(folder) else ():
                as_utf8 = os.fsencode(name).decode(errors="replace")  # Whatever the locale.
                listing.setdefault(_fold_case(as_utf8), []).append(name)
        return self._listings[folder]


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _resolve_parent_steps(path: Path) -> Path:
    return path.parent.resolve() / path.name if ".." in path.parts else path
