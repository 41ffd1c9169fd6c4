"""Libraries that open files in native code, where Python does not see it."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from ...patches import Function, Patches
from ..arguments import as_path, changing_argument
from ..overlay import MOST_COPIED_BYTES, Overlay

READ, WRITE, UPDATE = "r", "w", "a"
# (function, the position and name of its path, what it does with the file)
_NATIVE_OPENERS = (
    ("torch:_C.PyTorchFileWriter.__init__", 1, "name", WRITE),
    ("torch:_C.PyTorchFileReader.__init__", 1, "name", READ),
    ("torch:_C.ScriptModule.save", 1, "filename", WRITE),
    ("torch:_C.ScriptModule._save_for_mobile", 1, "filename", WRITE),
    ("torch:_C.ScriptFunction.save", 1, "filename", WRITE),
    ("torch:_C._distributed_c10d.FileStore.__init__", 1, "file_name", UPDATE),
    ("torch:load", 0, "f", READ),
    ("torch:jit.load", 0, "f", READ),
    ("torch.autograd.profiler:profile.export_chrome_trace", 1, "path", WRITE),
    ("torchvision.io.image:write_file", 0, "filename", WRITE),
    ("safetensors:serialize_file", 1, "filename", WRITE),
    ("safetensors.torch:load_file", 0, "filename", READ),
    ("safetensors.numpy:load_file", 0, "filename", READ),
    ("cv2:imwrite", 0, "filename", WRITE),
    ("pyarrow.parquet.core:ParquetWriter.__init__", 1, "where", WRITE),
)


def divert_libraries(overlay: Overlay, patches: Patches) -> None:
    def divert(value: Any, mode: str) -> Any:
        if (path := as_path(value)) is None:
            return value
        found = overlay.find(path) if mode == READ else overlay.claim(path, mode != WRITE)
        return value if found == path else found

    for function, position, name, mode in _NATIVE_OPENERS:
        patches.wrap(function, changing_argument(position, name, partial(divert, mode=mode)))

    def wrap_hdf5(original: Function) -> Function:
        def wrapper(file: Any, name: Any, mode: Any = READ, *args: Any, **kwargs: Any) -> Any:
            return original(file, divert(name, mode or READ), mode, *args, **kwargs)

        return wrapper

    def wrap_sqlite(original: Function) -> Function:
        def wrapper(database: Any, *args: Any, **kwargs: Any) -> Any:
            path, query = split_database(database)
            if path is None:
                return original(database, *args, **kwargs)
            found = overlay.find(path)
            # A large database is a data set, which is opened for writing only by default.
            if is_read_only(query) or _size(found) > MOST_COPIED_BYTES:
                query = query if is_read_only(query) else "mode=ro"
                if overlay.is_protected(found, follow=True) and not _size(path + "-wal"):
                    query += "&immutable=1"  # Even a reader would leave journals beside it.
            else:
                found = overlay.claim(path)
                if _size(path + "-wal"):
                    overlay.claim(path + "-wal")
            from urllib.parse import quote

            return original(f"file:{quote(found)}?{query}", *args, **{**kwargs, "uri": True})

        return wrapper

    patches.wrap("h5py._hl.files:File.__init__", wrap_hdf5)
    patches.wrap("sqlite3.dbapi2:connect", wrap_sqlite)


def split_database(database: object) -> tuple[str | None, str]:
    """The file of an SQLite name or URI, if it has one, and the URI's query."""
    name, query = as_path(database), ""
    if name is not None and name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name, query = unquote(urlsplit(name).path), urlsplit(name).query
    return (None if name == ":memory:" or "mode=memory" in query else name or None), query


def is_read_only(query: str) -> bool:
    return "mode=ro" in query.split("&")


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0
