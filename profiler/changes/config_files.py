"""YAML, JSON and TOML files: their values, and edits that leave comments and layout alone."""

import ast
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import tomlkit
import yaml

from ..inside.hiding.known import MASK, is_known, is_number
from .edits import NO_EDIT, Edit, Splice
from .tree import SourceFile

_KEY = r"""(?:^\s*(?:- )?\[{0,2}|(?<=[{,])\s*(?="))"?[A-Za-z_][\w.-]*"?(?=\s*[:=\]](?!//))"""
_TOKEN = re.compile(
    rf"""(?P<key>{_KEY})|#.*|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s,:={{}}\[\]]+""", re.MULTILINE
)
_TYPED_SCALAR = re.compile(r"(?i)true|false|yes|no|null|~|-?\d+(\.\d+)?")
_MOST_DEPTH = 12  # A YAML alias may refer to a node that holds it.


class Entry(NamedTuple):
    path: str  # its keys, with dots between
    value: Any
    line: int | None
    write: Callable[[Any], Edit]
    add: Callable[[str, Any], Edit]  # another key beside it


class ConfigFile(SourceFile):
    """Making one raises ValueError if the data is not in the format that its suffix names."""

    def parse(self, data: bytes) -> ast.Module:
        try:
            text = data.decode("utf-8-sig")
            if self.path.endswith(".toml"):
                tomlkit.parse(text)
            elif self.path.endswith(".json"):
                json.loads(text)
            else:
                _compose(text)
        except (yaml.YAMLError, tomlkit.exceptions.TOMLKitError) as error:
            raise ValueError(self.path) from error
        return ast.Module([], [])

    @cached_property
    def hidden_texts(self) -> set[str]:
        """Only keys, numbers and known words are kept."""
        tokens = _TOKEN.finditer(self._text) if self._hides_text else ()
        texts = (each[0].rstrip("\r") for each in tokens if not each["key"])
        return {x for x in texts if not (is_known(y := x.strip("\"'")) or is_number(y) or y in "-")}

    def hide(self, data: bytes) -> str:
        def hide_token(found: re.Match[str]) -> str:
            return MASK if found[0].rstrip("\r") in self.hidden_texts else found[0]

        return _TOKEN.sub(hide_token, data.decode())

    def list_entries(self) -> list[Entry]:
        if self.path.endswith(".toml"):
            return list(self._walk_toml(tomlkit.parse(self._text).unwrap(), ()))
        return [x for each in _compose(self._text) for x in self._walk_yaml(each, "", _MOST_DEPTH)]

    @cached_property
    def _text(self) -> str:
        return self.data.decode("utf-8-sig")

    def _splice(self, start: int, end: int, text: str) -> Edit:
        """Replace a range that is given in characters, not bytes."""
        first, last = (self.start_of(1) + len(self._text[:at].encode()) for at in (start, end))
        return Edit((Splice(self, first, last, text),))

    def _walk_yaml(self, node: yaml.Node, prefix: str, depth: int) -> Iterator[Entry]:
        """JSON is YAML too."""
        if isinstance(node, yaml.SequenceNode) and depth:
            for number, member in enumerate(node.value):
                yield from self._walk_yaml(member, f"{prefix}{number}.", depth - 1)
        for key, member in node.value if isinstance(node, yaml.MappingNode) and depth else ():
            if not isinstance(member, yaml.ScalarNode):
                yield from self._walk_yaml(member, f"{prefix}{key.value}.", depth - 1)
                continue
            is_typed = not member.style and _TYPED_SCALAR.fullmatch(member.value)
            yield Entry(
                f"{prefix}{key.value}",
                yaml.safe_load(member.value) if is_typed else member.value,
                key.start_mark.line + 1,
                partial(self._write_yaml, key, member),
                partial(self._add_yaml, key, bool(getattr(node, "flow_style", False))),
            )

    def _write_yaml(self, key: yaml.Node, node: yaml.ScalarNode, value: Any) -> Edit:
        end = node.end_mark.index
        start = end - len(node.value) - 2 * bool(node.style)  # An anchor ahead of it stays.
        # An alias is marked where its anchor stands, and changing that would change both.
        if start < key.end_mark.index or not node.value or node.value not in self._text[start:end]:
            return NO_EDIT
        return self._splice(start, end, json.dumps(value))

    def _add_yaml(self, key: yaml.ScalarNode, has_commas: bool, name: str, value: Any) -> Edit:
        start = key.start_mark.index
        indent = self._text[start - key.start_mark.column : start]
        gap = self.newline + re.sub(r"\S", " ", indent)
        gap = f",{' ' if indent.strip() else gap}" if has_commas else gap
        spelled = json.dumps(name) if key.style else name
        return self._splice(start, start, f"{spelled}: {json.dumps(value)}{gap}")

    def _walk_toml(self, table: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[Entry]:
        for key, value in table.items():
            if isinstance(value, Mapping):
                yield from self._walk_toml(value, (*keys, key))
            else:
                write = partial(self._write_toml, keys)
                yield Entry(".".join((*keys, key)), value, None, partial(write, key), write)

    def _write_toml(self, keys: tuple[str, ...], key: str, value: Any) -> Edit:
        if value is None:
            return NO_EDIT
        document = tomlkit.parse(old := self._text)
        table: Any = document
        for each in keys:
            table = table[each]
        table[key] = value
        start = _count_common_prefix(old, new := tomlkit.dumps(document))
        kept = _count_common_prefix(old[start:][::-1], new[start:][::-1])
        return self._splice(start, len(old) - kept, new[start : len(new) - kept])


def _count_common_prefix(first: str, second: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def _compose(text: str) -> list[yaml.Node]:
    """JSON may be indented by tabs, which YAML refuses."""
    return [each for each in yaml.compose_all(text.replace("\t", " "), yaml.SafeLoader) if each]
