"""What a run folder hides of its command stays in a folder that only its user can read.

A command with hidden words runs as `trainprof unhide NAME -- WORDS...`, which puts them back.
"""

import contextlib
import functools
import hmac
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import ProfilerError
from ..inside.hiding.known import MASK


def keyed_hash(text: str) -> str:
    """A short keyed hash. Without the user's key, no guess at the text can be checked with it."""
    return hmac.new(_read_key(find_folder()), os.fsencode(text), "sha256").hexdigest()[:12]


def keep_words(shown: Sequence[str], real: Sequence[str]) -> str | None:
    """Store the words that `shown` hides. Return the name that they are kept under, if any."""
    if list(shown) == list(real):
        return None
    pairs = [(a, b) for a, b in zip(shown, real, strict=True) if a != b or MASK in a]
    name = keyed_hash(text := json.dumps(pairs))
    with contextlib.suppress(OSError):  # The run goes on, and `unhide` will say what is missing.
        _create(find_folder() / f"{name}.json", text.encode())
    return name


def restore_words(name: str, shown: Sequence[str]) -> list[str]:
    try:
        if not re.fullmatch("[0-9a-f]+", name):
            raise ValueError(name)
        pairs = [(a, b) for a, b in json.loads((find_folder() / f"{name}.json").read_bytes())]
    except (OSError, ValueError, TypeError):
        raise ProfilerError(
            f"The hidden words {name} are not in {find_folder()}: only the user and machine that "
            f"made the run have them. Run what follows `--` yourself, with each {MASK} filled in."
        ) from None
    extra_masks = sum(MASK in word for word in shown) - sum(MASK in word for word, _ in pairs)
    words = [pairs.pop(0)[1] if pairs and word == pairs[0][0] else word for word in shown]
    if pairs or extra_masks:
        raise ProfilerError(
            f"The command's {MASK} are not those of {name}. Leave each of them as it was printed."
        )
    return words


def make_runnable(name: str | None, shown: Sequence[str]) -> list[str]:
    if name is None:
        return list(shown)
    installed = Path(sys.executable).with_name("trainprof")
    program = "trainprof" if shutil.which("trainprof") or not installed.exists() else installed
    return [str(program), "unhide", name, "--", *shown]


def unwrap(command: Sequence[str]) -> list[str]:
    """The command that this one stands for, if `make_runnable` made it."""
    match command:
        case [program, "unhide", name, "--", *words] if words and Path(program).name == "trainprof":
            return restore_words(name, words)
    return list(command)


def find_folder() -> Path:
    """The private folder. It is not under a cache, since those end up in CI uploads and images."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "trainprof")


@functools.cache
def _read_key(folder: Path) -> bytes:
    key = os.urandom(32)
    with contextlib.suppress(OSError):
        _create(folder / "key", key)
        return (folder / "key").read_bytes()
    return key


def _create(path: Path, data: bytes) -> None:
    """Write the file with mode 600, unless it exists. If several tasks race, the first wins."""
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as file:
            file.write(data)
            file.flush()
            with contextlib.suppress(FileExistsError):
                os.link(file.name, path)
