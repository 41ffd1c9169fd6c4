"""A command keeps its programs, flag names, numbers, existing paths and known settings."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence

from .known import MASK, is_known, is_number

# `--`, a long flag, a letter with a short number, or a cluster of Python's own flags
_FLAG = re.compile(r"--|--[A-Za-z][\w.-]*|-[A-Za-z]\d{0,3}|-[bBdEIOqsSuvP]{2,3}", re.ASCII)
# NAME=VALUE, where the name may be a flag or have one of Hydra's prefixes
_ASSIGNMENT = re.compile(r"((?:--?|[+~]{0,2})[A-Za-z_][\w./-]*)=([^=].*)", re.ASCII | re.DOTALL)
# Their values are kept if they are plain names, as `resnet50` and `org/model` are and no URL is.
_SETTINGS = re.compile(
    r"(.*\.)?((pretrained_|base_)?model(_name(_or_path)?|_type|_id|\.name)?|arch(itecture)?"
    r"|backbone|preset|opt(im(izer)?)?(\.name)?|(lr_)?scheduler(_type)?|(torch_|amp_)?dtype"
    r"|(mixed_)?precision|device|accelerator|strategy|attn_implementation)"
)
_PLAIN_NAME = re.compile(r"[\w.+-]{1,64}(/[\w.+-]{1,64})?", re.ASCII)
_HARMLESS_VARIABLES = re.compile(
    r"CUDA_VISIBLE_DEVICES|GLIBC_TUNABLES|LD_PRELOAD|MALLOC_CONF|PYTORCH_(CUDA_)?ALLOC_CONF"
)


def hide_command(command: Sequence[str], directory: str = "") -> list[str]:
    """Each word stays or becomes a mask. Relative paths start at `directory`."""
    shown: list[str] = []
    for at, word in enumerate(command):
        previous = command[at - 1] if at else ""
        flag = previous if _FLAG.fullmatch(previous) and previous != "--" else ""
        is_module = (
            flag == "-m"
            and all(map(str.isidentifier, word.split(".")))
            and not any(each.endswith((".py", ".sh")) or each == "-m" for each in command[: at - 1])
        )
        if is_module or _is_flag(word) or _is_harmless(flag, word, directory):
            shown.append(word)
        elif found := _ASSIGNMENT.fullmatch(word):
            name, value = found.groups()
            if hide_value(name, value, directory) == value:
                shown.append(word)
            else:  # After a flag, or after one dash, what looks like a name may be half a password.
                is_named = _is_flag(name) or not (flag or name.startswith("-"))
                shown.append(f"{name}={MASK}" if is_named else MASK)
        else:
            shown.append(MASK)
    return shown


def hide_value(name: str, value: str, directory: str = "") -> str:
    """The value is that of a setting or an environment variable."""
    is_kept = _HARMLESS_VARIABLES.fullmatch(name) or _is_harmless(name, value, directory)
    return value if is_kept else MASK


def _is_flag(word: str) -> bool:
    """After one dash, more than a letter may be a value, as in `-pSECRET`."""
    return bool(_FLAG.fullmatch(word)) or (word.startswith("-") and is_known(word[1:]))


def _is_harmless(name: str, value: str, directory: str) -> bool:
    setting = name.lstrip("-+~").replace("-", "_").lower()
    parts = re.split(r"[,:]\s*|(?<=\d)x(?=\d)", value.strip("[]()"))
    return bool(
        all(not part or is_number(part) or is_known(part) for part in parts)
        or (_SETTINGS.fullmatch(setting) and _PLAIN_NAME.fullmatch(value))
        or os.path.exists(os.path.join(directory, os.path.expanduser(value)))
        or shutil.which(value)
    )
