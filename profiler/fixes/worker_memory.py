"""A data set of Python objects, which each worker copies as it reads them."""

import ast
from collections.abc import Iterator

from .. import units
from ..changes.edits import (
    NO_EDIT,
    Edit,
    define,
    import_module,
    insert_after,
    surround,
)
from ..changes.project import frame_of
from ..changes.tree import (
    SourceFile,
    find,
    last_name,
)
from ..store.facts import (
    Records,
)
from ..store.usage import Reading
from .common.case import Case
from .fix import Change, Fix

_LEAST_BYTES = 64 * 2**20  # that the workers would copy in an epoch, together
_LEAST_SEEN_BYTES = 16 * 2**20
_PACKED = '''\
class {name}:
    """A read-only list in one buffer, which loader workers share instead of copying."""

    def __init__(self, items):
        blobs = [pickle.dumps(item) for item in items]
        self.edges = array.array("q", itertools.accumulate(map(len, blobs), initial=0))
        self.buffer = b"".join(blobs)

    def __len__(self):
        return len(self.edges) - 1

    def __getitem__(self, index):
        index = range(len(self))[index]
        return pickle.loads(self.buffer[self.edges[index] : self.edges[index + 1]])'''
_MODULES = ("array", "itertools", "pickle")


def detect(case: Case) -> Iterator[Change]:
    loader = case.training_loader
    records = loader and loader.dataset.records
    held = [each.workers_bytes for each in case.usage.rows_of(Reading) if each.workers_bytes]
    if not loader or not records or not held:
        return
    # In an epoch, each worker reads only its share, but pages hold several records.
    most = records.bytes * loader.settings.workers
    if most < _LEAST_BYTES or max(held) - min(held) < _LEAST_SEEN_BYTES:
        return
    assignments = _find_assignments(case, records)
    place = frame_of(*assignments[-1]) if assignments else loader.place
    yield Change(
        title="Loader workers copy the data set as they read it",
        place=place,
        evidence=f"{records.holder}.{records.name} holds {records.count:,} Python objects, about "
        f"{units.size(records.bytes)}. To read one writes to its reference count, so its page is "
        f"copied. The workers' own memory rose from {units.size(min(held))} to "
        f"{units.size(max(held))}.",
        action="Keep the records in one buffer, or in arrays.",
        snippet=f"import {', '.join(_MODULES)}\n\n{_PACKED.format(name='PackedList')}\n\n"
        f"self.{records.name} = PackedList(self.{records.name})  # at the end of __init__",
        trade_off="Each sample is unpickled as it is read, and changes to it are not kept.",
        saved_bytes=max(held) - min(held),
        edit=_edit(assignments, records),
    )


def _find_assignments(case: Case, records: Records) -> list[tuple[SourceFile, ast.stmt]]:
    return [
        (file, file.statement_of(node))
        for file in case.project.files
        for holder in find(file.tree, ast.ClassDef)
        if holder.name == records.holder
        for node in find(holder, ast.Attribute)
        if node.attr == records.name and isinstance(node.ctx, ast.Store)
    ]


def _edit(assignments: list[tuple[SourceFile, ast.stmt]], records: Records) -> Edit:
    """Only where everything outside `__init__` takes the list's length or one of its items."""
    if not assignments or not records.is_sequence:
        return NO_EDIT
    file, statement = assignments[-1]
    maker = file.scope_of(statement)
    if (
        not isinstance(maker, ast.FunctionDef)
        or maker.name != "__init__"
        or find(maker, ast.Return)
    ):
        return NO_EDIT
    for node in find(file.tree, ast.Attribute):
        if (
            node.attr == records.name
            and file.scope_of(node) is not maker
            and not _is_read(file, node)
        ):
            return NO_EDIT
    name, attribute = file.unused_name("PackedList"), f"self.{records.name}"
    holder = file.parent(statement)
    if isinstance(statement, ast.Assign) and _is_last_use(file, maker, statement, records.name):
        packed = surround(file, statement.value, f"{name}(", ")")
    elif holder is maker:
        packed = insert_after(file, maker.body[-1], f"{attribute} = {name}({attribute})")
    else:
        return NO_EDIT
    imports = sum((import_module(file, each) for each in _MODULES), NO_EDIT)
    return imports + define(file, statement, _PACKED.format(name=name)) + packed


def _is_read(file: SourceFile, node: ast.Attribute) -> bool:
    parent = file.parent(node)
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load) and not isinstance(parent.slice, ast.Slice)
    return isinstance(parent, ast.Call) and last_name(parent.func) == "len"


def _is_last_use(file: SourceFile, maker: ast.AST, statement: ast.stmt, name: str) -> bool:
    later = [
        x for x in find(maker, ast.Attribute) if x.attr == name and x.lineno > statement.lineno
    ]
    return all(_is_read(file, each) for each in later) and not file.loops_around(statement)


FIX = Fix("worker-memory", "packed records", None, detect)
