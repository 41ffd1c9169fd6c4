"""Remembers the trials of each pair of versions, so that asking again adds to the evidence."""

import ast
import contextlib
import hashlib
import os
import platform
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from ...changes.edits import Edit
from ...store.folder import write_json
from ...store.private import find_folder, keyed_hash
from ..trials.speed import Timing


class PastTries(Struct):
    asks: int = 0
    timings: list[Timing] = []


def locate_past_tries(command: list[str], before: Edit, after: Edit, used: Iterable[str]) -> Path:
    """The file for this pair of versions of the `used` files. Comments and layout do not count."""
    paths = sorted({*map(os.path.realpath, used), *dict(before.files), *dict(after.files)})
    sides = [[_hash_file(path, dict(side.files)) for path in paths] for side in (before, after)]
    versions = sorted({*zip(paths, *sides, strict=True)})
    name = keyed_hash(repr([platform.node(), os.getcwd(), command, after.arguments, versions]))
    return find_folder() / "tries" / f"{name}.json"


def read_past_tries(path: Path) -> PastTries:
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(path.read_bytes(), type=PastTries)
    return PastTries()


def write_past_tries(path: Path, past: PastTries) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_json(path, past)


def _hash_file(path: str, given: dict[str, bytes | None]) -> str:
    data = given.get(path)
    if path not in given and os.path.isfile(path):
        data = Path(path).read_bytes()
    if data is not None and path.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError):
            data = ast.dump(ast.parse(data)).encode()
    return "" if data is None else hashlib.sha256(data).hexdigest()
