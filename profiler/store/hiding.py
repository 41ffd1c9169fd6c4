"""Python source without its strings, bytes, comments and long numbers. Every line stays put."""

import ast
import re
import warnings
from collections.abc import Callable

from ..inside.hiding.known import MASK, is_known, is_number, is_ordinary

NUMBER_MASK = "___"

# Python's own tokenizer reads an f-string as one token before 3.12, and gives up at any error.
_TOKEN = re.compile(
    r"""(?P<comment>[ \t]*\#[^\r\n]*)"""
    r"""|(?P<prefix>(?<!\w)(?i:[bfrtu]{1,2}))?(?P<quote>"{3}|'{3}|["'])"""
    r"|(?<![\w.])(?P<number>0[xXoObB][\da-fA-F_]+|\d[\d_]*(?:\.[\d_]*)?(?:[eE][-+]?\d+)?)"
)
_IN_FIELD = re.compile(_TOKEN.pattern + r"|(?P<bracket>[(\[{}\]):])")
_FORMAT = re.compile(r"(.?[<>=^])?[-+ ]?#?\d{0,3}[,_]?\.?\d{0,2}[a-zA-Z%]?")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_BEFORE_FLAG = re.compile(r"""\b(add_argument|option)\(\s*(["']-[\w.-]+["'],\s*)*$""")
_MOST_SYNTAX_ERRORS = 50  # After so many, every line is hidden.

ShouldHide = Callable[[str], bool]


def hide_source(source: str, hides: ShouldHide = lambda _: True) -> str:
    """The result is valid Python: a line that is not, such as a notebook's magic, is hidden whole.

    `hides` is asked about each text that is not known to be harmless.
    """
    lines = hide_literals(source, hides).split("\n")
    # Below a cell magic, what reads as Python may be another language.
    for _ in range(0 if source.lstrip().startswith("%%") else _MOST_SYNTAX_ERRORS):
        if (error_line := _find_error_line("\n".join(lines))) is None:
            return "\n".join(lines)
        line = lines[(at := min(max(error_line, 1), len(lines)) - 1)]
        hidden = f'if "{MASK}":' if line.rstrip().endswith(":") else f'"{MASK}"'
        lines[at] = line[: len(line) - len(line.lstrip(" \t"))] + hidden
        if lines[at] == line:
            lines[at] = ""
    return "\n".join(f'"{MASK}"' if line.strip() else "" for line in lines)


def hide_literals(source: str, hides: ShouldHide = lambda _: True) -> str:
    """Hide without checking the syntax. The source must be Python, but its end may be cut off."""
    scanner = _Scanner(source, hides)
    scanner.copy_code()
    return "".join(scanner.parts)


def list_hidden(source: str) -> set[str]:
    """The lines of all the texts that `hide_literals` hides."""
    lines: set[str] = set()

    def collect(text: str) -> bool:
        lines.update(split_text(text))
        return True

    hide_literals(source, collect)
    return lines


def split_text(text: str) -> set[str]:
    """The text's stripped lines, which stay the same if an edit indents it."""
    return {line.strip() for line in text.splitlines()} - {""}


def _find_error_line(source: str) -> int | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return getattr(error, "lineno", None) or 1
    return None


class _Scanner:
    def __init__(self, source: str, hides: ShouldHide) -> None:
        self.parts: list[str] = []
        self._source, self._at, self._hides = source, 0, hides

    def copy_code(self, is_field: bool = False) -> str:
        """Copy up to the end, or in an f-string's field up to the `}` or `:` that is returned."""
        depth, source = 0, self._source
        while token := (_IN_FIELD if is_field else _TOKEN).search(source, self._at):
            self.parts.append(source[self._at : token.start()])
            self._at, text = token.end(), token[0]
            if token["comment"]:
                self.parts.append("" if self._hides(text) else text)
            elif token["number"]:
                self.parts.append(self._hide_number(token))
            elif token["quote"]:
                self._copy_string(token)
            else:
                self.parts.append(text)
                if not depth and text in "}:":
                    return text
                depth += (text in "([{") - (text in ")]}")
        self.parts.append(source[self._at :])
        self._at = len(source)
        return ""

    def _hide_number(self, token: re.Match[str]) -> str:
        digits = token[0].replace("_", "")
        is_based = re.fullmatch(r"0(x[\da-f]+|o[0-7]+|b[01]+)", digits, re.IGNORECASE)
        is_kept = is_ordinary(int(digits, 0)) if is_based else is_number(digits)
        if is_kept or not self._hides(token[0]):
            return token[0]
        line = self._source[self._source.rfind("\n", 0, token.start()) + 1 : token.start()]
        return "0" if line.lstrip().startswith("case ") else NUMBER_MASK  # A name would capture.

    def _copy_string(self, opening: re.Match[str]) -> None:
        prefix, quote = (opening["prefix"] or "").lower(), opening["quote"]
        has_fields = "f" in prefix or "t" in prefix
        # A string that is never closed ends with its line, or in triple quotes with the file.
        stops = ("" if len(quote) == 3 else "\n") + ("{" if has_fields else "")
        plain = rf"(?!{quote})[^\\{stops}]"
        escape = r"\\\r\n|\\[\s\S]?"
        if has_fields:
            named = "" if "r" in prefix else r"\\N\{[^}\n]*\}|"
            escape = rf"{named}\{{\{{|\\(?=\{{)|{escape}"
        body = re.compile(f"(?:{plain}|{escape})*")
        before = self._source[max(0, opening.start() - 200) : opening.start()]
        self.parts.append(opening[0])
        while True:
            text = self._take(body)
            is_flag = _FLAG.fullmatch(text) and _BEFORE_FLAG.search(before)
            if not text.strip(" ") or is_known(text) or is_flag or not self._hides(text):
                self.parts.append(text)
            else:  # The line breaks of a short string stay behind their backslashes.
                breaks = re.findall(r"\r?\n", text)
                indent = re.findall(r"\n([ \t]*)\Z", text)  # that of the closing quotes
                self.parts += [("" if len(quote) == 3 else "\\").join([MASK, *breaks]), *indent]
            if not (has_fields and self._skip("{")):
                break
            self._copy_field()
        self._skip(quote)

    def _copy_field(self) -> None:
        if self.copy_code(is_field=True) != ":":
            return
        while True:
            text = self._take(re.compile(r"[^{}\n]*"))
            self.parts.append(text if _FORMAT.fullmatch(text) or not self._hides(text) else MASK)
            if not self._skip("{"):
                break
            self._copy_field()
        self._skip("}")

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._source, self._at)
        text = found[0] if found else ""
        self._at += len(text)
        return text

    def _skip(self, text: str) -> bool:
        if is_there := self._source.startswith(text, self._at):
            self.parts.append(text)
            self._at += len(text)
        return is_there
