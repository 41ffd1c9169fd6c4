"""Lays a run's own changes over each remote fsspec file system.

A few primitive methods know the changes, and fsspec's generic methods are built on those. A read of
a path that the run has not changed goes to the backend's own method, so its timing is true.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ...patches import Function, Patches
from ..arguments import name_arguments

# Wrappers, such as a cache or an archive, are left out: they end up in the file system beneath.
_REMOTE = {
    *("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "adl", "oci", "oss", "tos", "hf", "lakefs"),
    *("dbfs", "hdfs", "webhdfs", "sftp", "ssh", "ftp", "smb", "webdav", "gdrive", "dropbox", "box"),
}
_READS = (
    *("ls", "info", "modified", "exists", "isdir", "isfile", "size", "sizes", "checksum", "du"),
    *("walk", "find", "glob", "expand_path", "cat", "cat_file", "cat_ranges", "get", "get_file"),
)
_WRITES = (
    *("mkdir", "makedirs", "rmdir", "rm", "rm_file", "cp_file", "copy", "mv", "touch"),
    *("pipe", "pipe_file", "put", "put_file"),
)
# A changed path is a folder in scratch space that holds one of these, beside its children.
_CONTENT, _FOLDER, _REMOVED = "content", "folder", "removed"
_CHILD = "_"  # It starts each child's name, which may be one of the above, or "..".


def divert_object_stores(patches: Patches, folder: str, on_skipped: Callable[[str], None]) -> None:
    def wrap_init(original: Function) -> Function:
        def wrapper(fs: Any, *args: Any, **kwargs: Any) -> None:
            original(fs, *args, **kwargs)
            names = type(fs).protocol
            name = names[0] if isinstance(names, (tuple, list)) else names
            if name in _REMOTE and not hasattr(fs, "_trainprof_changes"):
                changes = _Changes(fs, f"{folder}/{name}", partial(on_skipped, f"writes to {name}"))
                fs._trainprof_changes = changes

        return wrapper

    patches.wrap("fsspec.spec:AbstractFileSystem.__init__", wrap_init)
    patches.wrap("pandas.io.parquet:_get_path_or_handle", _wrap_parquet_path)


def _wrap_parquet_path(original: Function) -> Function:
    """Without storage options, pandas prefers Arrow's native client to fsspec."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = name_arguments(original, args, kwargs)
        path = given["path"]
        is_remote = isinstance(path, str) and path.partition("://")[0] in _REMOTE
        if is_remote and given.get("fs") is None and given.get("storage_options") is None:
            with contextlib.suppress(ImportError):
                changes = import_module("fsspec.core").url_to_fs(path)[0]._trainprof_changes
                if "w" in given.get("mode", "rb") or changes.is_changed(path):
                    given["storage_options"] = {}
        return original(**given)

    return wrapper


class _Changes:
    """Takes over one file system's methods. Those defined here are the primitive ones."""

    def __init__(self, fs: Any, folder: str, on_write: Callable[[], None]) -> None:
        self._fs, self._folder, self._on_write = fs, folder, on_write
        if fs.async_impl and fs.mirror_sync_methods:  # Else its blocking methods are made later.
            import_module("fsspec.asyn").mirror_sync_methods(fs)
        self._real = {name: getattr(fs, name) for name in (*_READS, "_open")}
        generic = sys.modules["fsspec.spec"].AbstractFileSystem
        for name in (*_READS, *_WRITES, "_open"):
            # Not a bound method: fsspec would take it for a default, and put the backend's back.
            own = getattr(self, name, None) or partial(getattr(generic, name), fs)
            setattr(fs, name, partial(self._read, own, self._real[name]) if name in _READS else own)

    def is_changed(self, path: Any) -> bool:
        """Whether the run has changed the path, or anything under it or matched by it."""
        if not isinstance(path, (str, os.PathLike)):
            return any(map(self.is_changed, path))
        name = self._fs._strip_protocol(path)
        stem = re.sub(r"/?[^/]*[*?[].*", "", name)
        return os.path.exists(self._locate(stem))

    def _read(self, own: Function, real: Function, /, *args: Any, **kwargs: Any) -> Any:
        path = args[0] if args else kwargs.get("path", kwargs.get("rpath", kwargs.get("paths", "")))
        return (own if self.is_changed(path) else real)(*args, **kwargs)

    def info(self, path: str, **kwargs: Any) -> Any:
        path = self._fs._strip_protocol(path)
        if os.path.exists(content := self._locate(path, _CONTENT)):
            return {"name": path, "type": "file", "size": os.path.getsize(content)}
        if any({_CONTENT, _FOLDER} & {*files} for _, _, files in os.walk(self._locate(path))):
            return {"name": path, "type": "directory", "size": 0}
        if os.path.exists(self._locate(path, _REMOVED)):
            raise FileNotFoundError(path)
        return self._real["info"](path, **kwargs)

    def ls(self, path: str, detail: bool | None = None, **kwargs: Any) -> Any:
        path = self._fs._strip_protocol(path)
        own, found = self.info(path), {}
        if own["type"] == "file":
            found[path] = own
        else:
            with contextlib.suppress(FileNotFoundError):
                listed = self._real["ls"](path, detail=True, **kwargs)
                found = {entry["name"].rstrip("/"): entry for entry in listed}
            for child in self._list_children(path):
                found.pop(child, None)
                with contextlib.suppress(FileNotFoundError):
                    found[child] = self.info(child)
        if detail is None:  # Backends differ in their default.
            default = inspect.signature(self._real["ls"]).parameters.get("detail")
            detail = bool(default and default.default)
        return [found[name] for name in sorted(found)] if detail else sorted(found)

    def modified(self, path: str, **kwargs: Any) -> Any:
        from datetime import datetime, timezone

        if os.path.exists(content := self._locate(path, _CONTENT)):
            return datetime.fromtimestamp(os.path.getmtime(content), timezone.utc)
        return self._real["modified"](path, **kwargs)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        file: Any
        if "r" not in mode:
            if "x" in mode and self._fs.exists(path):
                raise FileExistsError(path)
            start = self._fs.cat_file(path) if "a" in mode and self._fs.isfile(path) else b""
            file = _Upload(self._claim(path, _CONTENT), kwargs.get("autocommit", True))
            file.write(start)
        elif os.path.exists(content := self._locate(path, _CONTENT)):
            file = io.BufferedReader(io.FileIO(content))
            file.size = os.fstat(file.fileno()).st_size
        elif os.path.exists(self._locate(path, _REMOVED)):
            raise FileNotFoundError(path)
        else:
            return self._real["_open"](path, mode=mode, **kwargs)
        file.fs, file.path = self._fs, path
        return file

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self._fs.isdir(path1):
            self.mkdir(path2)
            return
        with self._fs.open(path1, "rb") as source, self._fs.open(path2, "wb") as target:
            import_module("shutil").copyfileobj(source, target)

    def rm_file(self, path: str, **_: Any) -> None:
        path = self._fs._strip_protocol(path)
        if self._fs.isdir(path) and {*self.ls(path, detail=False)} - {path}:
            return  # A folder in a store lasts as long as anything is in it.
        io.FileIO(self._claim(path, _REMOVED), "w").close()
        for kind in (_CONTENT, _FOLDER):
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._locate(path, kind))

    def mkdir(self, path: str, *args: Any, **_: Any) -> None:
        io.FileIO(self._claim(path, _FOLDER), "w").close()

    makedirs, rmdir = mkdir, rm_file

    def _list_children(self, path: str) -> list[str]:
        folder = self._locate(path)
        names = os.listdir(folder) if os.path.isdir(folder) else []
        start = path.rstrip("/") + "/" if path else ""
        return [start + name[1:] for name in names if name.startswith(_CHILD)]

    def _locate(self, path: str, kind: str = "") -> str:
        parts = self._fs._strip_protocol(path).split("/")
        return os.path.join(self._folder, *(_CHILD + part for part in parts if part), kind)

    def _claim(self, path: str, kind: str) -> str:
        self._on_write()
        os.makedirs(self._locate(path), exist_ok=True)
        return self._locate(path, kind)


class _Upload(io.BufferedWriter):
    """Like an object, it appears only when whole: once closed, or when its transaction ends."""

    def __init__(self, target: str, is_automatic: bool) -> None:
        self._target, self._is_automatic = target, is_automatic
        self._draft = f"{target}-{os.urandom(8).hex()}"
        super().__init__(io.FileIO(self._draft, "w"))

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._is_automatic:
                self.commit()

    def commit(self) -> None:
        super().close()
        os.replace(self._draft, self._target)

    def discard(self) -> None:
        super().close()
        os.remove(self._draft)
