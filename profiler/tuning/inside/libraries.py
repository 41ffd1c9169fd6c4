"""Libraries that open files in native code, where Python does not see it, and trackers."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ...capture.patches import Function, Patches
from .file_calls import as_path
from .overlay import MOST_COPIED_BYTES, Overlay

_READ, _WRITE, _UPDATE = "r", "w", "a"

# (function, the position and name of its path, what it does with the file)
_PATHS = (
    ("torch:_C.PyTorchFileWriter.__init__", 1, "name", _WRITE),
    ("torch:_C.PyTorchFileReader.__init__", 1, "name", _READ),
    ("torch:_C.ScriptModule.save", 1, "filename", _WRITE),
    ("torch:_C.ScriptModule._save_for_mobile", 1, "filename", _WRITE),
    ("torch:_C.ScriptFunction.save", 1, "filename", _WRITE),
    ("torch:_C._distributed_c10d.FileStore.__init__", 1, "file_name", _UPDATE),
    ("torch:load", 0, "f", _READ),
    ("torch:jit.load", 0, "f", _READ),
    ("torch.autograd.profiler:profile.export_chrome_trace", 1, "path", _WRITE),
    ("torchvision.io.image:write_file", 0, "filename", _WRITE),
    ("safetensors:serialize_file", 1, "filename", _WRITE),
    ("safetensors.torch:load_file", 0, "filename", _READ),
    ("safetensors.numpy:load_file", 0, "filename", _READ),
    ("cv2:imwrite", 0, "filename", _WRITE),
    ("pyarrow.parquet.core:ParquetWriter.__init__", 1, "where", _WRITE),
)

# (function, the position and name of the argument that would override the environment)
_TRACKER_ARGUMENTS = (
    ("wandb:init", None, "mode", "WANDB_MODE"),
    ("wandb:init", None, "dir", "WANDB_DIR"),
    ("neptune:init_run", None, "mode", "NEPTUNE_MODE"),
    ("swanlab:init", None, "mode", "SWANLAB_MODE"),
    ("mlflow:set_tracking_uri", 0, "uri", "MLFLOW_TRACKING_URI"),
    ("mlflow.tracking.client:MlflowClient.__init__", 1, "tracking_uri", "MLFLOW_TRACKING_URI"),
)


def divert_libraries(overlay: Overlay, patches: Patches) -> None:
    def divert(value: Any, mode: str) -> Any:
        if (path := as_path(value)) is None:
            return value
        found = overlay.find(path) if mode == _READ else overlay.claim(path, mode != _WRITE)
        return value if found == path else found

    for function, position, name, mode in _PATHS:
        patches.wrap(function, _changing(position, name, lambda x, mode=mode: divert(x, mode)))  # type: ignore[misc]

    def wrap_hdf5(original: Function) -> Function:
        def wrapper(file: Any, name: Any, mode: Any = _READ, *args: Any, **kwargs: Any) -> Any:
            return original(file, divert(name, mode or _READ), mode, *args, **kwargs)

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


def keep_trackers_offline(patches: Patches) -> None:
    """The environment sets them offline. This keeps the script's arguments from undoing that."""
    for function, position, name, variable in _TRACKER_ARGUMENTS:
        if value := os.environ.get(variable):
            change = _changing(position, name, lambda _, value=value: value, is_forced=True)  # type: ignore[misc]
            patches.wrap(function, change)


def split_database(database: object) -> tuple[str | None, str]:
    """The file of an SQLite name or URI, if it has one, and the URI's query."""
    name, query = as_path(database), ""
    if name is not None and name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name, query = unquote(urlsplit(name).path), urlsplit(name).query
    return (None if name == ":memory:" or "mode=memory" in query else name or None), query


def is_read_only(query: str) -> bool:
    return "mode=ro" in query.split("&")


def _changing(
    position: int | None, name: str, change: Callable[[Any], Any], is_forced: bool = False
) -> Callable[[Function], Function]:
    def make_wrapper(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if position is not None and len(args) > position:
                args = (*args[:position], change(args[position]), *args[position + 1 :])
            elif name in kwargs or is_forced:
                kwargs[name] = change(kwargs.get(name))
            return original(*args, **kwargs)

        return wrapper

    return make_wrapper


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0
