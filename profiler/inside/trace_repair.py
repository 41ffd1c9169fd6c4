"""Mends the JSON that torch.profiler writes."""

import re

_CONTROL_TO_SPACE = bytes.maketrans(bytes(range(32)), b" " * 32)
_ESCAPE = re.compile(
    rb'(\\["\\/bfnrt]'
    rb"|\\u(?i:(?!d[89a-f])[\da-f]{4})"
    rb"|\\u(?i:d[89ab][\da-f]{2})\\u(?i:d[c-f][\da-f]{2})"  # Surrogates are valid only in pairs.
    rb")|\\"
)
_RAW_NAME = re.compile(rb'("name": ")((?:(?!":).){0,4096}?)(", "pid":)')
_NOT_A_NUMBER = re.compile(rb'(":\s*)(?:N/A|-?nan|-?inf(?:inity)?)(?=\s*[,}])', re.IGNORECASE)


def repair(text: bytes) -> bytes:
    """Mend what the profiler is known to write: it prints names and numbers without escaping."""
    text = text.decode(errors="replace").encode().translate(_CONTROL_TO_SPACE)
    text = _ESCAPE.sub(lambda escape: escape[1] or rb"\\", text)
    text = _RAW_NAME.sub(lambda name: name[1] + _escape_quotes(name[2]) + name[3], text)
    return _NOT_A_NUMBER.sub(rb"\1null", text)


def _escape_quotes(name: bytes) -> bytes:
    return re.sub(rb'(\\.)|["\\]', lambda found: found[1] or b"\\" + found[0], name)
