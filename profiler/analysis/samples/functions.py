"""The sampled time by function and by line, and the source that goes with it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .lines import Code, Frame
from .placement import Sample

_CONTEXT_LINES = 3
_MOST_LIBRARY_LINES = 3
_MOST_WHOLE_LINES = 80  # Of a longer function, only the surroundings of sampled lines are shown.


@dataclass
class FunctionTime:
    """A function is known by its file and name, so it stays itself when an edit moves it."""

    name: str
    file: str  # shortened: the same in two checkouts
    path: str  # as recorded
    is_users: bool
    self_seconds: float = 0.0  # in its own lines, and in native code that they called
    total_seconds: float = 0.0  # with every function that it called
    phases: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # total seconds
    lines: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # total seconds
    # For a library's function: the user's lines that led to it, with its total seconds under each.
    origins: dict[Frame, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def phase(self) -> str:
        """The phase in which the function spent longest."""
        return max(self.phases, key=self.phases.__getitem__)


def tabulate_functions(samples: Iterable[Sample], code: Code) -> list[FunctionTime]:
    """One row a function, by falling total time. Recursion counts once."""
    rows: dict[tuple[str, str], FunctionTime] = {}
    for sample in samples:
        origin = None
        counted = set()
        for frame in sample.stack:
            path, name = key = frame[::2]
            if key not in rows:
                rows[key] = FunctionTime(name, code.shorten(path), path, code.is_users(path))
            row = rows[key]
            origin = frame if row.is_users else origin
            if key not in counted:
                counted.add(key)
                row.total_seconds += sample.seconds
                row.phases[sample.phase] += sample.seconds
                if origin is not None and not row.is_users:
                    row.origins[origin] += sample.seconds
        for path, line, name in dict.fromkeys(sample.stack):
            rows[path, name].lines[line] += sample.seconds
        if sample.stack:
            rows[sample.stack[-1][::2]].self_seconds += sample.seconds
    return sorted(rows.values(), key=lambda row: -row.total_seconds)


def choose_functions(rows: list[FunctionTime], most: int) -> list[FunctionTime]:
    """The top functions of three rankings: the user's own, by total time, and by self time."""
    by_self = sorted(rows, key=lambda row: -row.self_seconds)
    users = [row for row in rows if row.is_users]
    chosen = {id(row) for ranking in (users, rows, by_self) for row in ranking[:most]}
    return [row for row in by_self if id(row) in chosen]


def choose_source_lines(function: FunctionTime, code: Code) -> list[int]:
    """The numbers of the lines worth showing. Without source, they are the sampled ones."""
    source = code.sources.get(function.path, [])
    # A frame that is just starting has the line 0, and a file may be stored only in part.
    sampled = sorted(line for line in function.lines if 0 < line <= len(source))
    if not sampled:
        return sorted(function.lines)
    reach = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    if not function.is_users:  # Of a library, only the surroundings of sampled lines are stored.
        hottest = sorted(sampled, key=function.lines.__getitem__)[-_MOST_LIBRARY_LINES:]
        near = {line + step for line in hottest for step in reach}
        return [line for line in sorted(near) if 0 < line <= len(source)]
    near = {line + step for line in sampled for step in reach}
    first, last = _find_extent(source, function.name, sampled[0], sampled[-1])
    if last - first < _MOST_WHOLE_LINES:
        return list(range(first, last + 1))
    return sorted({first} | {line for line in near if first <= line <= last})


def _find_extent(source: list[str], name: str, first: int, last: int) -> tuple[int, int]:
    """The function's first and last line, by indentation. Stored source may not parse."""
    opening = f"def {name.rpartition('.')[2]}("
    starts = (line for line in range(first, 0, -1) if opening in source[line - 1])
    start = next(starts, None)
    if start is None:  # A module, a lambda or a comprehension.
        return max(1, first - _CONTEXT_LINES), min(len(source), last + _CONTEXT_LINES)
    depth = _indentation(source[start - 1])
    for line in range(last + 1, len(source) + 1):
        if text := source[line - 1].strip():
            if _indentation(source[line - 1]) <= depth and not text.startswith(")"):
                break
            last = line
    return start, last


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
