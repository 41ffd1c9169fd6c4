"""The data set holds Python objects, which each loader worker copies as it reads them."""

import ast
from collections.abc import Iterator

from ... import units
from ...changes.project import frame_of
from ...changes.tree import SourceFile, find
from ...store.facts import ObjectContainer
from ...store.resource_log import Reading
from ..common.case import Case
from ..fix import Change, Fix

_LEAST_BYTES = 64 * 2**20  # that the workers would copy in an epoch, together
_LEAST_SEEN_BYTES = 16 * 2**20  # by which the workers' memory was seen to rise
_PACKED = '''\
import array, itertools, pickle

class PackedList:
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
        snippet=f"{_PACKED}\n\n"
        f"self.{records.name} = PackedList(self.{records.name})  # at the end of __init__",
        trade_off="Each sample is unpickled as it is read, and changes to it are not kept.",
        saved_bytes=max(held) - min(held),
    )


def _find_assignments(case: Case, records: ObjectContainer) -> list[tuple[SourceFile, ast.stmt]]:
    return [
        (file, file.statement_of(node))
        for file, holder in case.project.find(ast.ClassDef)
        if holder.name == records.holder
        for node in find(holder, ast.Attribute)
        if node.attr == records.name and isinstance(node.ctx, ast.Store)
    ]


FIX = Fix("worker-memory", "packed records", None, detect)
