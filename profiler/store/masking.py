"""Hides what looks like a secret before it is stored. Reports get shared.

A secret is known by the name that it is given, or by its own shape. Masking keeps every line break,
so that line numbers stay true.
"""

import re
from itertools import pairwise

MASK = "***"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = re.compile(
    r"(?:passw(?:or)?d|passphrase|secret|credential)s?(?:_|$)"
    r"|(?:^|_)(?:pwd|auth|authorization|cookie|dsn|sas|sig|webhook(?:_url)?)$"
    r"|(?:^|_)(?:db|ftp|smtp|user|proxy|sql)_pass$"
    r"|(?:token|(?:api|access|account|app|auth|client|comet|encryption|hf|kaggle|license|master"
    r"|neptune|openai|private|service|subscription|wandb)_?key)(?:_(?:value|str|string))?$"
)
# A tokenizer's special tokens are no secret, and neither is the place where a secret is kept.
_HARMLESS_WORDS = re.compile(
    r"(?:^|_)(?:pad|eos|bos|eot|unk|sep|cls|class|mask|start|end|stop|special|image|per|next)_token$"
    r"|_(?:file|path|dir|name|env)$"
)
_SWITCH = re.compile(r"true|false|none|null", re.IGNORECASE)

_KNOWN_SHAPES = re.compile(
    r"(?<=://)[^/\s:@'\"]*:[^/\s'\"]+(?=@)"  # user and password in a URL
    r"|(?:(?<=Bearer )|(?<=Basic )|(?<=Token ))(?=[\w.~+/=-]*[\d=])[\w.~+/=-]{8,}"
    r"|(?<![\w-])(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|ASIA|AIza|ya29\.|eyJ"
    r"|pypi-|wandb_v1_|dapi)(?=[\w.-]{0,60}(?:[A-Z]|\d[a-z]+\d))[\w.-]{16,}"
)
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)(?:(?!-----)[\s\S]){32,8000}(?=-----END)")
_URL = re.compile(r"://[^\s'\"]+")
_WORD_IN_URL = re.compile(r"[A-Za-z0-9]{20,}")
_LONG_WORD = re.compile(r"(?<![\w/.+-])[\w+-][\w/+-]{31,}={0,2}(?![\w/+-]|\.\w)")

# In a shell command, a URL, JSON or prose: NAME=VALUE, NAME: VALUE or --NAME VALUE.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--?[\w.-]+)[ \t]+(?!-)"""
    r"""|(?P<name>[\w.-]+)\\?["']?\]?[ \t]*[=:][ \t]*)"""
)
_VALUE = re.compile(
    r"""(?P<quote>\\?["'])(?P<quoted>[^\n]*?)(?P=quote)|(?:(?:Bearer|Basic|Token) )?[^\s&`'"\\]+"""
)

_STRING_OR_COMMENT = re.compile(
    r'''(?P<quote>"""|\'\'\')(?P<long>(?:\\[\s\S]|[^\\])*?)(?P=quote)'''
    r"""|(?P<mark>["'])(?P<short>(?:\\[\s\S]|[^\\\n])*?)(?P=mark)"""
    r"|(?P<comment>#.*|^[ \t]*[%!]+[a-z].*)",  # A notebook's magics read as shell.
    re.MULTILINE,
)
_CONTEXT_CHARACTERS = 200
_PREFIX = r"\s*\(?\s*[bfru]{0,2}$"
# What may stand before a string in Python source and name it.
_NAMINGS = [
    re.compile(pattern + _PREFIX)
    for pattern in (
        r"""\b(\w+)(?:\s*:\s*[\w\[\]| .]+)?\s*={1,2}""",
        r"""["']([\w.-]+)["']\s*(?:\]\s*=|:|,|\)\s*or)""",
        r"""["'](--[\w.-]+)["'](?:[^()]|\([^()]*\))*\bdefault\s*=""",
        r"""\b(\w+)\s*=\s*[\w.]*\bget(?:env)?\([^()]*,""",
    )
]
_LOGGING_IN = re.compile(r"(?:login|Auth|\bauth\s*=\s*)\((?![^()]*\[\s*$)[^()]*$")


def mask_command(command: list[str]) -> list[str]:
    masked = []
    for previous, argument in pairwise(["", *command]):
        flag = re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("--")
        name, equals, value = argument.partition("=")
        if flag and _is_secret(previous, argument):
            masked.append(MASK)
        elif equals and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name, value):
            masked.append(f"{name}={MASK}")
        elif previous == "-c":  # Python or shell
            masked.append(mask_text(mask_source(argument)))
        else:
            masked.append(mask_text(argument))
    return masked


def mask_source(source: str) -> str:
    """Python source, best given whole: a secret and its name may be on different lines."""

    def mask_match(match: re.Match[str]) -> str:
        if match["comment"]:
            # It may be code that was put aside.
            return mask_text("#".join(map(_mask_aside, match[0].split("#"))))
        quote = match["quote"] or match["mark"]
        text = match[0][len(quote) : -len(quote)]
        context = " ".join(
            source[max(0, match.start() - _CONTEXT_CHARACTERS) : match.start()].split()
        )
        return quote + (_blank(text) if _is_named(context, text) else mask_text(text)) + quote

    source = _PRIVATE_KEY.sub(lambda match: _blank(match[0]), source)
    return _KNOWN_SHAPES.sub(MASK, _STRING_OR_COMMENT.sub(mask_match, source))


def mask_text(text: str) -> str:
    """Text of no known language: an argument, a message, or the inside of a string."""
    text = _PRIVATE_KEY.sub(lambda match: _blank(match[0]), text)
    text = _KNOWN_SHAPES.sub(MASK, _mask_named_values(text))
    text = _URL.sub(lambda url: _WORD_IN_URL.sub(_mask_random, url[0]), text)
    return _LONG_WORD.sub(_mask_random, text)


def _mask_aside(text: str) -> str:
    code = text.lstrip("%! \t")
    return text[: len(text) - len(code)] + mask_source(code)


def _blank(text: str) -> str:
    return "\n".join(MASK if line.strip() else line for line in text.split("\n"))


def _mask_named_values(text: str) -> str:
    pieces, done = [], 0
    for named in _NAMED.finditer(text):
        name = named["flag"] or named["name"]
        if named.start() < done or not _may_name_secret(name):
            continue
        value = _VALUE.match(text, named.end())
        if value and _is_secret(name, value["quoted"] if value["quote"] else value[0]):
            start, stop = value.span("quoted" if value["quote"] else 0)
            pieces += [text[done:start], MASK]
            done = stop
    return "".join([*pieces, text[done:]])


def _is_named(context: str, text: str) -> bool:
    # A flag, a key or a variable's name beside another is not its value.
    if re.fullmatch(r"--?[\w-]+|[A-Z_]+|[a-z_]+", text) and (
        text.startswith("-") or (context.rstrip().endswith((",", "(")) and _is_secret_name(text))
    ):
        return False
    names = (match[1] for naming in _NAMINGS if (match := naming.search(context)))
    return any(_is_secret(name, text) for name in names) or bool(_LOGGING_IN.search(context))


def _spell(name: str) -> str:
    return "_".join(_WORDS.findall(name)).lower()


def _is_secret_name(name: str) -> bool:
    words = _spell(name)
    return bool(_SECRET_WORDS.search(words)) and not _HARMLESS_WORDS.search(words)


def _may_name_secret(name: str) -> bool:
    return _is_secret_name(name) or _spell(name).endswith("key")


def _is_secret(name: str, value: str) -> bool:
    if not value or _SWITCH.fullmatch(value):
        return False
    if _is_secret_name(name):
        is_count = _spell(name).endswith("token") and re.fullmatch(r"[\d.]{1,6}", value)
        return not is_count
    # Most keys are a dictionary's.
    return _may_name_secret(name) and len(value) >= 16 and _looks_random(value.replace("-", ""))


def _mask_random(match: re.Match[str]) -> str:
    return MASK if _looks_random(match[0]) else match[0]


def _looks_random(word: str) -> bool:
    """Hexadecimal, or letters and digits that change kind more often than a name's do."""
    if re.fullmatch(r"[0-9a-f]+|[0-9A-F]+", word):
        return not word.isdigit() and not word.isalpha()
    kinds = ["d" if c.isdigit() else "u" if c.isupper() else "l" for c in word if c.isalnum()]
    if not word.isalnum() and min(kinds.count("u"), kinds.count("l")) < len(word) / 5:
        return False  # A path or a run's name, such as runs/lr1e-3_bs64.
    changes = sum(a != b and a + b != "ul" for a, b in pairwise(kinds))
    return changes >= len(word) / 4
