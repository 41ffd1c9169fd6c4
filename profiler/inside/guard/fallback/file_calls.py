"""Sends Python's own file functions through the overlay. pathlib and shutil are built on them."""

from __future__ import annotations

import builtins
import functools
import io
import os
import posix
import sys
from collections.abc import Callable
from typing import Any

from ...patches import Function
from ..arguments import WRITE_FLAGS, as_path
from ..overlay import Overlay

_READERS = ("stat", "access", "chdir", "statvfs", "listxattr", "getxattr")
_LINK_READERS = ("lstat", "readlink")
_CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
_MAKERS = ("mkdir", "mkfifo", "mknod")
# Importing must not pass through the overlay, which is made of these.
_UNTOUCHED_MODULES = ("posix", "_io")


class _Builtin:
    """Like the function that it replaces, and unlike a `def`, it is no method inside a class."""

    def __init__(self, original: Function, call: Function) -> None:
        functools.update_wrapper(self, original)
        self._call = functools.partial(call, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        name = vars(self)["__name__"]
        return _look_up, (f"io.{name}" if self is builtins.open else f"os.{name}",)


def _look_up(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(sys.modules[module], function)


def divert_file_calls(overlay: Overlay) -> None:
    calls = _Calls(overlay)
    table: dict[str, Function] = {
        **dict.fromkeys(_READERS, calls.read),
        **dict.fromkeys(_LINK_READERS, calls.read_link),
        **dict.fromkeys(_CHANGERS, calls.change),
        **dict.fromkeys(_MAKERS, calls.make),
        **dict.fromkeys(("remove", "unlink", "rmdir"), calls.remove),
        **dict.fromkeys(("rename", "replace"), calls.rename),
        "open": calls.open_descriptor,
        "link": calls.link,
        "symlink": calls.symlink,
        "listdir": calls.listdir,
        "scandir": calls.scandir,
        "getcwd": lambda original: overlay.to_script_path(original()),
    }
    pairs = [(getattr(os, name), call) for name, call in table.items() if hasattr(os, name)]
    pairs.append((io.open, calls.open))
    replacements = {id(original): _Builtin(original, call) for original, call in pairs}
    for supported in (os.supports_follow_symlinks, os.supports_effective_ids):
        supported.update([replacements.get(id(each), each) for each in supported])

    # Whatever was imported before the guard may hold the originals under names of its own.
    holders: list[Any] = [
        module
        for name, module in sys.modules.items()
        if name not in _UNTOUCHED_MODULES and isinstance(module, type(sys))
    ]
    holders += filter(None, [getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)])
    for holder in holders:
        for name, value in list(vars(holder).items()):
            if id(value) in replacements:
                setattr(holder, name, replacements[id(value)])
    if (shutil := sys.modules.get("shutil")) is not None:
        # A folder's descriptor would show its real contents alone.
        vars(shutil).update(_use_fd_functions=False, _rmtree_impl=shutil._rmtree_unsafe)


class _Calls:
    """Each method takes the original function, and then that function's own arguments."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def open(self, original: Function, file: Any, mode: Any = "r", *args: Any, **kw: Any) -> Any:
        if isinstance(mode, str) and mode.strip("rbt"):
            keep = "w" not in mode and "x" not in mode
            file = _divert(file, lambda path: self._claim_to_open(path, keep, "x" in mode))
        else:
            file = _divert(file, self._overlay.find)
        return original(file, mode, *args, **kw)

    def open_descriptor(
        self, original: Function, path: Any, flags: int, *args: Any, **kw: Any
    ) -> Any:
        find: Callable[[str], str] = self._overlay.find
        if flags & WRITE_FLAGS:
            is_new = bool(flags & os.O_EXCL and flags & os.O_CREAT)
            keep = not flags & os.O_TRUNC
            find = functools.partial(self._claim_to_open, keep=keep, is_new=is_new)
        return original(_divert(path, find, kw.pop("dir_fd", None)), flags, *args, **kw)

    def read(self, original: Function, path: Any, *args: Any, **kw: Any) -> Any:
        find = functools.partial(self._overlay.find, follow=kw.get("follow_symlinks", True))
        return original(_divert(path, find, kw.pop("dir_fd", None)), *args, **kw)

    def read_link(self, original: Function, path: Any, *, dir_fd: int | None = None) -> Any:
        return original(_divert(path, functools.partial(self._overlay.find, follow=False), dir_fd))

    def change(self, original: Function, path: Any, *args: Any, **kw: Any) -> Any:
        claim = functools.partial(self._overlay.claim, follow=kw.get("follow_symlinks", True))
        return original(_divert(path, claim, kw.pop("dir_fd", None)), *args, **kw)

    def make(self, original: Function, path: Any, *args: Any, **kw: Any) -> Any:
        return original(_divert(path, self._overlay.claim_new, kw.pop("dir_fd", None)), *args, **kw)

    def remove(self, original: Function, path: Any, *, dir_fd: int | None = None) -> Any:
        if (named := as_path(path, dir_fd)) is None:
            return original(path)
        return self._overlay.remove(named, is_folder=original is posix.rmdir)

    def rename(self, original: Function, src: Any, dst: Any, **kw: Any) -> Any:
        source, target = as_path(src, kw.get("src_dir_fd")), as_path(dst, kw.get("dst_dir_fd"))
        return self._overlay.move(source, target) if source and target else original(src, dst)

    def link(self, original: Function, src: Any, dst: Any, **kw: Any) -> Any:
        source, target = as_path(src, kw.get("src_dir_fd")), as_path(dst, kw.get("dst_dir_fd"))
        return self._overlay.link(source, target) if source and target else original(src, dst)

    def symlink(self, original: Function, src: Any, dst: Any, *_: Any, **kw: Any) -> Any:
        target, path = as_path(src), as_path(dst, kw.get("dir_fd"))
        return self._overlay.symlink(target, path) if target and path else original(src, dst)

    def listdir(self, original: Function, path: Any = None) -> Any:
        names = self._list_changed(path)
        return original(path) if names is None else names

    def scandir(self, original: Function, path: Any = None) -> Any:
        names = self._list_changed(path)
        return original(path) if names is None else _Listing(path or ".", names)

    def _list_changed(self, folder: Any) -> list[Any] | None:
        path = "." if folder is None else as_path(folder)
        names = self._overlay.list_changed(path) if path else None
        return [*map(os.fsencode, names)] if names and isinstance(folder, bytes) else names

    def _claim_to_open(self, path: str, keep: bool, is_new: bool) -> str:
        # `open` hands a folder to the opener of a temporary file, whatever the mode.
        if is_new and not os.path.isdir(path):
            return self._overlay.claim_new(path)
        return self._overlay.claim(path, keep)


def _divert(value: Any, find: Callable[[str], str], dir_fd: int | None = None) -> Any:
    path = as_path(value, dir_fd)
    if path is None:
        return value
    found = find(path)
    if found == path and dir_fd is None:
        return value
    return os.fsencode(found) if isinstance(value, bytes) else found


class _Entry:
    """Stands in for `os.DirEntry`."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self.path = os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino


class _Listing:
    """What `os.scandir` gives for a folder that the job has changed."""

    def __init__(self, folder: Any, names: list[Any]) -> None:
        self._entries = iter([_Entry(folder, name) for name in names])

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
