"""The sampled time by function and by line, and the source that goes with it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .lines import Code
from .placement import Sample

_CONTEXT_LINES = 3
_LONGEST_WHOLE = 80  # lines; of a longer function only the surroundings of sampled lines are shown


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

    @property
    def phase(self) -> str:
        """The one in which it spent longest."""
        return max(self.phases, key=self.phases.__getitem__)

    @property
    def hottest_line(self) -> int:
        return max(self.lines, key=self.lines.__getitem__)


def tabulate_functions(samples: Iterable[Sample], code: Code) -> list[FunctionTime]:
    """One row a function, by falling total time. Recursion counts once."""
    rows: dict[tuple[str, str], FunctionTime] = {}
    for sample in samples:
        for path, name in dict.fromkeys(frame[::2] for frame in sample.stack):
            if (path, name) not in rows:
                rows[path, name] = FunctionTime(name, code.shorten(path), path, code.is_users(path))
            rows[path, name].total_seconds += sample.seconds
            rows[path, name].phases[sample.phase] += sample.seconds
        for path, line, name in dict.fromkeys(sample.stack):
            rows[path, name].lines[line] += sample.seconds
        if sample.stack:
            rows[sample.stack[-1][::2]].self_seconds += sample.seconds
    return sorted(rows.values(), key=lambda row: -row.total_seconds)


def choose_source_lines(function: FunctionTime, code: Code) -> list[int]:
    """The numbers of the lines worth showing. Without source, they are the sampled ones."""
    source = code.sources.get(function.path, [])
    sampled = sorted(function.lines)
    if not source or sampled[0] < 1 or sampled[-1] > len(source):
        return sampled
    first, last = _find_extent(source, function.name, sampled[0], sampled[-1])
    if last - first < _LONGEST_WHOLE:
        return list(range(first, last + 1))
    reach = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    near = {line + step for line in sampled for step in reach}
    return sorted({first} | {line for line in near if first <= line <= last})


def _find_extent(source: list[str], name: str, first: int, last: int) -> tuple[int, int]:
    """By indentation: stored source is masked and cut short, so it may not parse."""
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
