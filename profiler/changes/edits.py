"""A change to the source, the command line or the environment, and the ways to make one.

Everything but the replaced text stays as the user wrote it, comments and all.
"""

import ast
import json
import re
import sys
import textwrap
from dataclasses import dataclass, fields
from typing import NamedTuple

from .tree import Function, Located, SourceFile, find, last_line

_LONG_LINE = 88  # characters, as in Black


class Splice(NamedTuple):
    file: SourceFile
    start: int
    end: int
    text: str
    block_end: int = 0  # If the text is a header, the lines up to here are indented under it.


class ImageCopy(NamedTuple):
    """A folder of images for `trainprof prepare` to resize, before the edited command can run."""

    source: str
    name: str  # the copy's path, as the edit spells it
    size: int
    keep_aspect: bool

    def command(self, output: str | None = None) -> list[str]:
        flags = ["--size", str(self.size), *(["--keep-aspect"] if self.keep_aspect else [])]
        return ["trainprof", "prepare", self.source, *flags, "-o", output or self.name]


@dataclass(frozen=True)
class Edit:
    """An edit is false if it changes nothing, which is how a fix says that it has none."""

    splices: tuple[Splice, ...] = ()
    # Each flag's spellings, and its value or None for a switch. `name=` takes it in the same word.
    flags: tuple[tuple[tuple[str, ...], str | None], ...] = ()
    words: tuple[tuple[str, str], ...] = ()  # of the command: old and new
    variables: tuple[tuple[str, str | None], ...] = ()  # None unsets it
    copies: tuple[ImageCopy, ...] = ()
    arguments: tuple[tuple[str, ...], ...] = ()  # the user's own, for the end of the command
    files: tuple[tuple[str, bytes | None], ...] = ()  # whole new contents; None removes the file
    settings: tuple[str, ...] = ()  # those that it changes, in words

    def __bool__(self) -> bool:
        parts = self.splices, self.flags, self.words, self.variables, self.arguments, self.files
        return any(parts)

    def __add__(self, other: "Edit") -> "Edit":
        both = ((*getattr(self, x.name), *getattr(other, x.name)) for x in fields(self))
        return Edit(*(tuple(dict.fromkeys(each)) for each in both))


NO_EDIT = Edit()


def require_all(*edits: Edit | None) -> Edit:
    """The sum of the edits, or no edit if any is empty. None is a part that is not needed."""
    needed = [each for each in edits if each is not None]
    return sum(needed, NO_EDIT) if all(needed) else NO_EDIT


def write_literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def replace(file: SourceFile, node: Located, text: str) -> Edit:
    return Edit((Splice(file, *file.span(node), text),))


def surround(file: SourceFile, node: Located, before: str, after: str) -> Edit:
    start, end = file.span(node)
    return Edit((Splice(file, start, start, before), Splice(file, end, end, after)))


def insert_before(file: SourceFile, statement: ast.stmt, code: str) -> Edit:
    """Above any comment or decorator that belongs to the statement."""
    line = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    while line > 2 and file.lines[line - 2].lstrip().startswith(b"#"):
        line -= 1
    return _insert_lines(file, line, statement, code)


def insert_after(file: SourceFile, statement: ast.stmt, code: str) -> Edit:
    return _insert_lines(file, last_line(statement) + 1, statement, code)


def define(file: SourceFile, user: ast.AST, code: str) -> Edit:
    """Put a function or a class at the top level, ahead of the code that uses it."""
    top = next(each for each in file.tree.body if user in ast.walk(each))
    gap = "\n\n" if top.lineno > 1 and file.lines[top.lineno - 2].strip() else ""
    return insert_before(file, top, f"{gap}{code}\n\n")


def wrap(file: SourceFile, statements: list[ast.stmt], header: str) -> Edit:
    """Indent neighbouring statements under a header, such as an `if` or a `with`."""
    texts = (x for each in statements for x in find(each, ast.expr))
    if not _has_own_lines(file, statements) or any(
        isinstance(x, ast.Constant | ast.JoinedStr)
        and "\n" in file.text(x)
        and _is_triple_quoted(file, x)
        for x in texts
    ):
        return NO_EDIT
    (line,) = _insert_lines(file, statements[0].lineno, statements[0], header).splices
    return Edit((line._replace(block_end=file.start_of(last_line(statements[-1]) + 1)),))


def remove(file: SourceFile, *statements: ast.stmt) -> Edit:
    """Delete the statements, and any `if` that holds nothing else."""
    edit = NO_EDIT
    for statement in statements:
        parent, block = file.parent(statement), file.block_of(statement)
        is_emptied = set(block) <= set(statements)
        if is_emptied and isinstance(parent, ast.If) and _is_lone_if(file, parent):
            edit += remove(file, parent)
        elif (is_emptied and statement is block[0]) or not _has_own_lines(file, [statement]):
            edit += replace(file, statement, "pass")
        else:
            start, end = file.start_of(statement.lineno), file.start_of(last_line(statement) + 1)
            edit += Edit((Splice(file, start, end, ""),))
    return edit


def drop_imports(file: SourceFile, statements: list[ast.stmt]) -> Edit:
    """Remove each plain `import x` that only these statements use."""
    inside = {node for each in statements for node in find(each, ast.Name)}
    unused = {x.id for x in inside} - {x.id for x in find(file.tree, ast.Name) if x not in inside}
    imports = [x for x in file.tree.body if isinstance(x, ast.Import) and len(x.names) == 1]
    return remove(file, *(x for x in imports if (x.names[0].asname or x.names[0].name) in unused))


def copy_code(file: SourceFile, statements: list[ast.stmt]) -> str:
    """The statements' text and comments, ready to be inserted at another depth."""
    start, end = file.span(statements[0])[0], file.span(statements[-1])[1]
    if _has_own_lines(file, statements):
        end = file.start_of(last_line(statements[-1]) + 1)
    lines = file.data[start:end].decode().rstrip().replace("\r\n", "\n").split("\n")
    return "\n".join(line.removeprefix(file.indent_of(statements[0])) for line in lines)


def add_argument(file: SourceFile, call: ast.Call, name: str, text: str) -> Edit:
    """Add a keyword that the call does not have yet."""
    if unpacked := [keyword.value for keyword in call.keywords if keyword.arg is None]:
        end = file.span(unpacked[-1])[1]  # It may hold the same name, which this overrides.
        is_plain = isinstance(unpacked[-1], ast.Name | ast.Attribute | ast.Call | ast.Dict)
        return Edit((Splice(file, end, end, f' | {{"{name}": {text}}}'),)) if is_plain else NO_EDIT
    closing = file.span(call)[1] - 1
    arguments: list[Located] = [*call.args, *call.keywords]
    if not arguments:
        return Edit((Splice(file, closing, closing, f", {name}={text}"),))
    last = max(arguments, key=file.span)
    end = file.span(last)[1]
    tail = re.sub(rb"#[^\n]*", lambda comment: b" " * len(comment[0]), file.data[end:closing])
    line = file.lines[last.lineno - 1]
    is_closed_alone = not file.data[file.start_of(last_line(call)) : closing].strip()
    if b"," in tail and is_closed_alone and not line[: last.col_offset].strip():  # one to a line
        start = file.start_of(last_line(call))
        added = f"{line[: last.col_offset].decode()}{name}={text},{file.newline}"
        return Edit((Splice(file, start, start, added),))
    end += tail.rfind(b")") + 1  # Brackets around the last argument are no part of its node.
    gap, written = " ", f"{name}={text}"
    if last.lineno > call.lineno and len(line) + len(written) > _LONG_LINE:
        gap = file.newline + line[: len(line) - len(line.lstrip())].decode()
    return Edit((Splice(file, end, end, f",{gap}{written}"),))


def import_module(file: SourceFile, module: str) -> Edit:
    """The edit is empty if the file imports the module already."""
    for node in file.tree.body:
        aliases = node.names if isinstance(node, ast.Import) else []
        if any(each.name.partition(".")[0] == module and not each.asname for each in aliases):
            return NO_EDIT
    if module in sys.stdlib_module_names:
        standard = [x for x in _list_opening_imports(file) if _is_standard(x)]
        if later := [x for x in standard if isinstance(x, ast.Import) and x.names[0].name > module]:
            return _insert_lines(file, later[0].lineno, later[0], f"import {module}")
        if standard:
            return insert_after(file, standard[-1], f"import {module}")
    return _add_import(file, f"import {module}")


def import_name(file: SourceFile, module: str, name: str) -> Edit:
    """The edit is empty if the file imports the name already."""
    for node in file.tree.body:
        if isinstance(node, ast.ImportFrom) and any(
            (x.asname or x.name) == name for x in node.names
        ):
            return NO_EDIT
    return _add_import(file, f"from {module} import {name}")


def _list_opening_imports(file: SourceFile) -> list[ast.stmt]:
    body, imports = file.tree.body, (ast.Import, ast.ImportFrom)
    definitions = (x for x in body if isinstance(x, Function | ast.ClassDef | ast.For | ast.While))
    limit = next(definitions, body[-1]).lineno
    return [each for each in body if isinstance(each, imports) and each.lineno <= limit]


def _is_standard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import) and statement.names[0].name in sys.stdlib_module_names


def _add_import(file: SourceFile, code: str) -> Edit:
    """Add it after the file's first imports, since settings ahead of those must still run first."""
    body, early = file.tree.body, _list_opening_imports(file)
    if early or ast.get_docstring(file.tree):
        return insert_after(file, (early or body[:1])[-1], code)
    return insert_before(file, body[0], code)


def _insert_lines(file: SourceFile, line: int, like: ast.stmt, code: str) -> Edit:
    if file.indent_step == "\t":
        code = re.sub(r"(?m)^(    )+", lambda spaces: "\t" * (len(spaces[0]) // 4), code)
    text = textwrap.indent(code + "\n", file.indent_of(like)).replace("\n", file.newline)
    start = file.start_of(line)
    is_unended = start == len(file.data) and not file.data.endswith(b"\n")
    return Edit((Splice(file, start, start, file.newline + text if is_unended else text),))


def _has_own_lines(file: SourceFile, statements: list[ast.stmt]) -> bool:
    first, last = statements[0], statements[-1]
    before = file.data[file.start_of(first.lineno) : file.span(first)[0]]
    after = file.data[file.span(last)[1] : file.start_of(last_line(last) + 1)]
    return not before.strip() and not after.partition(b"#")[0].strip()


def _is_lone_if(file: SourceFile, branch: ast.If) -> bool:
    return not branch.orelse and file.text(branch).startswith("if")  # and not `elif`


def _is_triple_quoted(file: SourceFile, text: ast.expr) -> bool:
    """Indenting a string in triple quotes would change it."""
    return '"""' in file.text(text) or "'''" in file.text(text)
