"""One of the user's files as a syntax tree, and the questions that fixes ask of it."""

import ast
import codecs
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from ..store.hiding import hide_literals, list_hidden, split_text

N = TypeVar("N", bound=ast.AST)
Located = ast.expr | ast.stmt | ast.keyword
Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.While
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


class SourceFile:
    def __init__(self, path: str, data: bytes, is_real: bool, keep_text: bool = False) -> None:
        """Raises SyntaxError or ValueError unless `data` is Python in UTF-8.

        If it is not the real file but a stored copy, with its text hidden, no patch is made.
        """
        self.path, self.data, self.is_real = path, data, is_real
        self._hides_text = is_real and not keep_text
        self.tree = self.parse(data)
        self.lines = data.splitlines(keepends=True)
        self.newline = "\r\n" if b"\r\n" in data else "\n"
        self._starts = [0, *itertools.accumulate(map(len, self.lines))]
        self._starts[0] = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        self._parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def parse(self, data: bytes) -> ast.Module:
        return ast.parse(data.decode("utf-8-sig"))

    @cached_property
    def hidden_texts(self) -> set[str]:
        """Its strings and comments, which nothing that is stored or printed may hold."""
        return list_hidden(self.data.decode("utf-8-sig")) if self._hides_text else set()

    def hide(self, data: bytes) -> str:
        """This file's data, or an edited version, with `hidden_texts` masked."""
        return hide_literals(
            data.decode(), lambda x: not self.hidden_texts.isdisjoint(split_text(x))
        )

    def span(self, node: Located) -> tuple[int, int]:
        """The node's start and end, in bytes."""
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[last_line(node) - 1] + (node.end_col_offset or 0)

    def start_of(self, line: int) -> int:
        return self._starts[line - 1]

    def text(self, node: Located) -> str:
        return self.data[slice(*self.span(node))].decode()

    def indent_of(self, statement: ast.stmt) -> str:
        line = self.data[self.start_of(statement.lineno) :].partition(b"\n")[0].decode()
        return line[: len(line) - len(line.lstrip())]

    @cached_property
    def indent_step(self) -> str:
        """One level, as this file writes it."""
        bodies = (getattr(each, "body", None) for each in self.tree.body)
        return next(filter(None, (self.indent_of(body[0]) for body in bodies if body)), "    ")

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def all_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (parent := self.parent(node)) is not None:
            yield (node := parent)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first, up to and with the function or module that holds the node."""
        for each in self.all_ancestors(node):
            yield each
            if isinstance(each, Function):
                return

    def scope_of(self, node: ast.AST) -> ast.AST:
        """The function that holds the node, or else the module."""
        return [node, *self.ancestors(node)][-1]

    def loops_around(self, node: ast.AST) -> list[Loop]:
        """The loops around the node in its own function, innermost first."""
        return [each for each in self.ancestors(node) if isinstance(each, Loop)]

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(x for x in (node, *self.ancestors(node)) if isinstance(x, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost statement. For the header of a loop or a branch, that is all of it."""
        found = [each for each in find(self.tree, ast.stmt) if spans_line(each, line)]
        return found[-1] if found else None

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statement and its siblings."""
        fields = (value for _, value in ast.iter_fields(self._parents[statement]))
        return next(each for each in fields if isinstance(each, list) and statement in each)

    def calls_at(self, line: int, name: str = ".*") -> list[ast.Call]:
        """The calls that span the line and whose last name matches, outermost first."""
        calls = [call for call in self.calls(name) if spans_line(call, line)]
        return [call for call in calls if call.lineno == line] or calls

    def calls(self, name: str, within: ast.AST | None = None) -> list[ast.Call]:
        calls = find(within or self.tree, ast.Call)
        return [call for call in calls if re.fullmatch(name, last_name(call.func))]

    def unused_name(self, wanted: str) -> str:
        taken = set(re.findall(r"\w+", ast.unparse(self.tree)))
        options = (f"{wanted}_{n}" if n > 1 else wanted for n in itertools.count(1))
        return next(name for name in options if name not in taken)


def find(root: ast.AST, kind: type[N]) -> list[N]:
    """The nodes of this kind, each ahead of those inside it."""
    return [node for node in ast.walk(root) if isinstance(node, kind)]


def spans_line(node: Located, line: int) -> bool:
    return node.lineno <= line <= last_line(node)


def last_line(node: Located) -> int:
    return node.end_lineno or node.lineno


def last_name(node: ast.AST) -> str:
    """`b` of `a.b`, `a["b"]` or `b`."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return str(node.slice.value)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def list_names(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> set[str]:
    """The variables that are read (`ast.Load`) or assigned (`ast.Store`)."""
    names = (name for node in nodes for name in find(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


def dotted_name(node: ast.AST) -> str:
    """`a.b` of `a.b`, `a.b[0].c` or `a.b.f()`. Empty if it starts with no variable."""
    text = ast.unparse(node)
    found = re.match(r"(?!\d)[\w.]*", text)
    path = found[0] if found and isinstance(node, _REFERENCES) else ""
    return path.rpartition(".")[0] if text.startswith(f"{path}(") else path


def list_dotted_names(root: ast.AST) -> list[str]:
    """The variables in it, each with its attributes: `a.b` and `c` of `f(a.b) + c.g()`."""
    if isinstance(root, ast.Name | ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(root)):
        return [ast.unparse(root)]
    inner = [*ast.iter_child_nodes(root)]
    if isinstance(root, ast.Call):
        inner[:1] = [root.func.value] if isinstance(root.func, ast.Attribute) else []
    return [path for each in inner for path in list_dotted_names(each)]


def find_argument(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    given = list(itertools.takewhile(lambda each: not isinstance(each, ast.Starred), call.args))
    return given[position] if position is not None and position < len(given) else None


def is_movable(statement: ast.stmt) -> bool:
    """Whether the statement has no `return`, `yield`, `break` or `continue`."""
    leaves = (ast.Return, ast.Yield, ast.YieldFrom, ast.Break, ast.Continue)
    return not any(isinstance(node, leaves) for node in ast.walk(statement))
