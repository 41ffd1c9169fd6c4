"""Rewrites a Python file in memory, leaving everything but the replaced text as it was."""

import ast
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Node = ast.expr | ast.stmt | ast.keyword


@dataclass(frozen=True)
class Hunk:
    line: int
    before: str | None  # None: `after` goes above the line
    after: str
    actions: list[str]


@dataclass(frozen=True)
class _Splice:
    start: int  # in bytes, as `ast` counts
    end: int
    text: bytes
    action: str


class Source:
    def __init__(self, path: str) -> None:
        """Raises OSError, SyntaxError or ValueError for a file that is not Python in UTF-8."""
        self._data = Path(path).read_bytes()
        self.tree = ast.parse(self._data.decode())
        self._lines = self._data.splitlines(keepends=True)
        self._starts = [0]
        for line in self._lines:
            self._starts.append(self._starts[-1] + len(line))
        self._newline = b"\r\n" if b"\r\n" in self._data else b"\n"
        self._splices: list[_Splice] = []

    def nodes_at(self, line: int) -> list[Node]:
        """Those that span the line, outermost first."""
        nodes = (node for node in ast.walk(self.tree) if isinstance(node, Node))
        return [node for node in nodes if node.lineno <= line <= (node.end_lineno or 0)]

    def find_call(self, line: int, name: str) -> ast.Call | None:
        """The one call on the line whose function's whole name matches."""
        calls = [node for node in self.nodes_at(line) if isinstance(node, ast.Call)]
        calls = [call for call in calls if re.fullmatch(name, ast.unparse(call.func))]
        calls = [call for call in calls if call.lineno == line] or calls
        return calls[0] if len(calls) == 1 else None

    def text_of(self, node: Node) -> str:
        return self._data[slice(*self._span(node))].decode()

    def replace(self, node: Node, text: str, action: str) -> None:
        self._add(*self._span(node), text, action)

    def append_to(self, node: Node, text: str, action: str) -> None:
        """Add an argument after this one, outside any brackets around it."""
        end = self._span(node)[1]
        before = self._data[: self._span(node)[0]].rstrip()
        while before.endswith(b"(") and re.search(rb"[(,=]\s*\($", before):
            if not (closing := re.match(rb"\s*\)", self._data[end:])):
                break
            before, end = before[:-1].rstrip(), end + closing.end()
        self._add(end, end, text, action)

    def insert_line(self, line: int, like: ast.stmt, text: str, action: str) -> None:
        """Put a statement above `line`, indented as `like` is."""
        start = self._starts[line - 1]
        self._add(start, start, f"{self._indent_of(like)}{text}{self._newline.decode()}", action)

    def wrap(self, statement: ast.stmt, header: str, action: str) -> None:
        self.insert_line(statement.lineno, statement, header, action)
        step = "\t" if "\t" in self._indent_of(statement) else "    "
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1):
            self._add(self._starts[line - 1], self._starts[line - 1], step, action)

    def list_hunks(self) -> Iterator[Hunk]:
        groups: list[tuple[int, int, list[_Splice]]] = []  # first line, last line
        for splice in self._sorted():
            first, last = self._line_at(splice.start), self._line_at(splice.end)
            if groups and first <= groups[-1][1]:
                first, earlier_last, earlier = groups.pop()
                groups.append((first, max(last, earlier_last), [*earlier, splice]))
            else:
                groups.append((first, last, [splice]))
        for first, last, splices in groups:
            start, end = self._starts[first - 1], self._starts[min(last, len(self._lines))]
            before, after = self._data[start:end], self._apply(splices, start, end)
            is_insertion = all(x.start == start and x.text.endswith(b"\n") for x in splices)
            yield Hunk(
                first,
                None if is_insertion else before.decode().rstrip(),
                (after.removesuffix(before) if is_insertion else after).decode().rstrip(),
                list(dict.fromkeys(splice.action for splice in splices)),
            )

    def make_patch(self, name: str) -> bytes:
        new = self._apply(self._sorted(), 0, len(self._data)).splitlines(keepends=True)
        label = name.encode()
        lines = difflib.diff_bytes(difflib.unified_diff, self._lines, new, label, label, n=2)
        unended = b"\n\\ No newline at end of file\n"
        return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)

    def _add(self, start: int, end: int, text: str, action: str) -> None:
        splice = _Splice(start, end, text.encode(), action)
        if splice not in self._splices:
            self._splices.append(splice)

    def _sorted(self) -> list[_Splice]:
        return sorted(self._splices, key=lambda splice: (splice.start, splice.end))

    def _apply(self, splices: list[_Splice], start: int, end: int) -> bytes:
        parts = []
        for splice in splices:
            parts += [self._data[start : splice.start], splice.text]
            start = splice.end
        return b"".join([*parts, self._data[start:end]])

    def _span(self, node: Node) -> tuple[int, int]:
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)

    def _line_at(self, offset: int) -> int:
        return sum(start <= offset for start in self._starts[:-1])

    def _indent_of(self, statement: ast.stmt) -> str:
        line = self._lines[statement.lineno - 1].decode()
        return line[: len(line) - len(line.lstrip())]
