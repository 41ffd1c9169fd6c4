"""Hides what looks like a secret before it is stored. Reports get shared."""

import re

MASK = "***"

_SECRET_NAME = (
    r"(?:(?<![a-z])token(?![a-z])(?![-_]?(?:id|type|len|count|emb|dim))|authtoken|secret|passw(?:or)?d"
    r"|credentials?|authorization|(?:api|access|private|wandb)[-_]?key)"
)
# A tokenizer's special tokens are no secret.
_HARMLESS_NAME = re.compile(r"(?:pad|eos|bos|unk|sep|cls|mask)[-_]token", re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"--?[\w.-]*{_SECRET_NAME}[\w-]*$", re.IGNORECASE)
_SECRET_ARGUMENT = re.compile(rf"([\w.+-]*{_SECRET_NAME}[\w-]*=)()([^\s&'\"]+)", re.IGNORECASE)
_SECRET_STRING = re.compile(
    rf"""(\w*{_SECRET_NAME}\w*["']?\]?\s*(?::\s*str\s*)?(?:[=:]|,\s*(?:default=)?)\s*|login\((?:key=)?)"""
    r"""([bfr]?["'])([^"']+)""",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"  # user and password in a URL
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ)(?=[\w.-]*[A-Z0-9])[\w.-]{16,}"
    r"|(?<![\w/.-])(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z0-9]{32,}(?![\w/.-])"
)


def mask_command(command: list[str]) -> list[str]:
    masked = []
    for previous, argument in zip(["", *command], command, strict=False):
        follows_flag = _SECRET_FLAG.match(previous) and not _HARMLESS_NAME.search(previous)
        if follows_flag and not argument.startswith("--"):
            masked.append(MASK)
        else:
            masked.append(mask_source(_SECRET_ARGUMENT.sub(_mask_named, argument)))
    return masked


def mask_source(line: str) -> str:
    return _SECRET_VALUE.sub(MASK, _SECRET_STRING.sub(_mask_named, line))


def _mask_named(match: re.Match[str]) -> str:
    return match[0] if _HARMLESS_NAME.search(match[1]) else match[1] + match[2] + MASK
