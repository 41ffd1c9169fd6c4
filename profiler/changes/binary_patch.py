"""A patch that `git apply` takes, and that does not hold the text which it leaves as it is.

It is git's binary delta, which names ranges of the old file:
https://git-scm.com/docs/gitformat-pack#_deltified_representation
"""

import base64
import hashlib
import re
import string
import zlib
from collections.abc import Collection, Iterator

_LINE_BYTES = 52
_MOST_COPIED, _MOST_INSERTED = 0xFFFF, 0x7F


def write_binary_patch(name: str, old: bytes, new: bytes, hidden: Collection[str]) -> str:
    """Each `hidden` text is taken from the old file, wherever the new one has it."""
    delta = b"".join([_write_size(len(old)), _write_size(len(new)), *_list_steps(old, new, hidden)])
    packed = zlib.compress(delta)
    chunks = (packed[at : at + _LINE_BYTES] for at in range(0, len(packed), _LINE_BYTES))
    lengths = string.ascii_uppercase + string.ascii_lowercase
    lines = [lengths[len(x) - 1] + base64.b85encode(x, pad=True).decode() for x in chunks]
    head = f"diff --git {name} {name}\nindex {_name_blob(old)}..{_name_blob(new)}\n"
    return "\n".join([f"{head}GIT binary patch\ndelta {len(delta)}", *lines, "\n"])


def _list_steps(old: bytes, new: bytes, hidden: Collection[str]) -> Iterator[bytes]:
    texts = sorted((each.encode() for each in hidden), key=len, reverse=True)
    for line in new.splitlines(keepends=True):
        held = [line] if line in old else [each for each in texts if each in line]
        parts = re.split(b"(%b)" % b"|".join(map(re.escape, held)), line) if held else [line]
        for number, part in enumerate(parts):
            start, most = old.find(part), _MOST_COPIED if number % 2 else _MOST_INSERTED
            for at in range(0, len(part), most):
                chunk = part[at : at + most]
                if number % 2:
                    place = (start + at).to_bytes(4, "little") + len(chunk).to_bytes(2, "little")
                    yield b"\xbf" + place
                else:
                    yield bytes([len(chunk)]) + chunk


def _write_size(size: int) -> bytes:
    return bytes([size]) if size < 0x80 else bytes([size & 0x7F | 0x80]) + _write_size(size >> 7)


def _name_blob(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
