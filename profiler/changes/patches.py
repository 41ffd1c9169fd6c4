"""Applies an edit in memory: the new source, its diff, and the new command. No file is changed."""

import base64
import difflib
import hashlib
import os
import re
import shlex
import string
import textwrap
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..inside.hiding.known import MASK
from .commands import Command
from .edits import NO_EDIT, Edit, Splice
from .tree import SourceFile

_CONTEXTS = (3, 2, 1)  # lines around a hunk: the most that show no hidden text
_UNREADABLE = (
    "A plain diff would show your strings or comments, so it is shown here without them, and\n"
    "follows as a delta for git apply -p0. `trainprof report RUN --patch` prints plain diffs.\n"
)
_DELTA = re.compile(r"^diff --git .*?\n\n", re.MULTILINE | re.DOTALL)
_DICT_UNION = b" | {"  # how `add_argument` adds to `**options`
_LINE_BYTES = 52  # This and the next two are limits of git's binary patches.
_MOST_COPIED, _MOST_INSERTED = 0xFFFF, 0x7F


class Hunk(NamedTuple):
    """Whole lines, with the user's text hidden."""

    file: str
    line: int
    before: str | None  # None: `after` goes above the line
    after: str


def apply_to_source(edit: Edit) -> dict[SourceFile, bytes]:
    """Raises ValueError if its splices overlap."""
    files: dict[SourceFile, list[Splice]] = {}
    for splice in edit.splices:
        files.setdefault(splice.file, []).append(splice)
    changed = {file: _apply(file.data, _indent(file, splices)) for file, splices in files.items()}
    return {file: data for file, data in changed.items() if data != file.data}


def _indent(file: SourceFile, splices: list[Splice]) -> list[Splice]:
    """The splices in order, with each line indented once for every new header above it."""

    def order(x: Splice) -> tuple[int, ...]:
        # At one place: new lines, then headers from the outermost in, then the old line's indent.
        return x.start, x.end, not x.text.endswith("\n"), bool(x.block_end), -x.block_end

    def depth(x: Splice) -> int:
        return len(x.text.lstrip("\r\n")) - len(x.text.lstrip())

    ordered, step, indents = sorted(splices, key=order), file.indent_step, []
    for at, header in [(at, x) for at, x in enumerate(ordered) if x.block_end]:
        for later, x in enumerate(ordered[at + 1 :], at + 1):
            if x.start < header.block_end < x.block_end:
                raise ValueError("two new blocks overlap")
            is_last = x.start == header.block_end and depth(x) > depth(ordered[at])
            if x.text.endswith("\n") and (x.start < header.block_end or is_last):
                ordered[later] = x._replace(text=textwrap.indent(x.text, step))
        for number, line in enumerate(file.lines, 1):
            start = file.start_of(number)
            is_kept = line.strip() and not any(
                x.start <= start < x.end and not x.text for x in splices
            )
            if header.start <= start < header.block_end and is_kept:
                indents.append(Splice(file, start, start, step))
    return sorted([*indents, *ordered], key=order)


def _apply(data: bytes, splices: list[Splice]) -> bytes:
    parts: list[bytes] = []
    done = 0
    for splice in splices:
        if splice.start < done:
            raise ValueError("two edits change the same text")
        parts += filter(None, [data[done : splice.start]])
        is_first_argument = parts[-1:] and parts[-1].endswith(b"(")
        text = splice.text.removeprefix(", " if is_first_argument else "").encode()
        if text.startswith(_DICT_UNION) and parts[-1].startswith(
            _DICT_UNION
        ):  # One dictionary holds both.
            text = parts.pop()[:-1] + b", " + text.removeprefix(_DICT_UNION)
        parts.append(text)
        done = splice.end
    return b"".join([*parts, data[done:]])


def is_sound(edit: Edit) -> bool:
    """Whether the edit sets nothing twice, and leaves every file valid."""
    named = [pair[0] for pair in (*edit.flags, *edit.words, *edit.variables)]
    try:
        for file, data in apply_to_source(edit).items():
            compile(file.parse(data), file.path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return len(named) == len(set(named))


def combine_edits(edits: Iterable[Edit]) -> tuple[Edit, list[int]]:
    """The sum of the edits, and the positions of those that clash with an earlier one."""
    whole, clashing = NO_EDIT, []
    for position, edit in enumerate(edits):
        if is_sound(whole + edit):
            whole += edit
        else:
            clashing.append(position)
    return whole, clashing


def apply_to_command(edit: Edit, command: list[str]) -> list[str]:
    words = [dict(edit.words).get(word, word) for word in command]
    words += [word for each in edit.arguments for word in each]
    for spellings, value in edit.flags:
        keys = [each.rstrip("=") for each in spellings]
        given = [at for at, word in enumerate(words) if word.partition("=")[0] in keys]
        if not given and spellings[0].endswith("="):
            words.append(f"{spellings[0]}{value}")
        elif not given:
            words += [spellings[0], *([] if value is None else [value])]
        elif value is not None and "=" in words[given[-1]]:
            words[given[-1]] = f"{words[given[-1]].partition('=')[0]}={value}"
        elif value is not None:  # A flag for a boolean may stand alone.
            is_alone = "".join(words[given[-1] + 1 : given[-1] + 2]).startswith("--")
            if is_alone:
                words.insert(given[-1] + 1, value)
            else:
                words[given[-1] + 1 : given[-1] + 2] = [value]
    if not edit.variables:
        return words
    names = dict(edit.variables)
    own = [word for word in words[1:] if words[0] == "env" and word.partition("=")[0] in names]
    unset = [word for name, value in edit.variables if value is None for word in ("-u", name)]
    assigned = [f"{name}={value}" for name, value in edit.variables if value is not None]
    return ["env", *unset, *assigned, *(word for word in words if word not in own)]


def write_diff(edit: Edit, directory: str, hides_text: bool) -> str | None:
    """A diff for `git apply -p0` in `directory`. None if a file has changed since the run."""
    changed = apply_to_source(edit)
    if not changed or not all(file.is_real for file in changed):
        return None
    return "".join(_diff_file(file, new, directory, hides_text) for file, new in changed.items())


def _diff_file(file: SourceFile, new: bytes, directory: str, hides_text: bool) -> str:
    name = _quote(os.path.relpath(file.path, directory))
    real = file.data.decode(), new.decode()
    shown = (file.hide(file.data), file.hide(new)) if hides_text else real
    for context in _CONTEXTS:
        if (diff := _diff(name, *real, context)) == _diff(name, *shown, context):
            return diff
    readable = _UNREADABLE + _diff(name, *shown, _CONTEXTS[0])
    # Unlike those of a plain diff, a delta's paths start at the top of the repository.
    here = Path(directory)
    top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    name = _quote(os.path.relpath(file.path, top))
    return _comment(readable) + _write_binary_patch(name, file.data, new, file.hidden_texts)


def make_readable(patch: str) -> str:
    """The patch with each delta left out, and the diff in its comment uncovered."""
    bare = _DELTA.sub("", patch.replace(_comment(_UNREADABLE), ""))
    return re.sub(r"(?m)^# ", "", bare)


def _comment(text: str) -> str:
    return "".join(f"# {line}" for line in _split_lines(text))


def _diff(name: str, old: str, new: str, context: int) -> str:
    lines = difflib.unified_diff(_split_lines(old), _split_lines(new), name, name, n=context)
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _quote(name: str) -> str:
    """As git does, for a name that it would misread."""
    escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def list_hunks(edit: Edit) -> list[Hunk]:
    hunks = []
    for file, data in apply_to_source(edit).items():
        old, new = (_list_lines(file, each) for each in (file.data, data))
        for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if kind != "equal":
                before = "\n".join(old[a:b]) if b > a else None
                hunks.append(Hunk(file.path, a + 1, before, "\n".join(new[c:d])))
    return hunks


def describe_edit(edit: Edit, command: Command) -> str:
    """The lines to paste and the commands to run, with `#` comments."""
    hunks = list_hunks(edit)
    parts = [f"# The setting is {each.replace('`', '')}." for each in edit.settings]
    parts += [shlex.join(copy.command()) for copy in edit.copies]
    for hunk in hunks:
        verb = "Add above" if hunk.before is None else "In place of" if hunk.after else "Delete"
        code = textwrap.dedent(hunk.after).strip("\n")
        if len(hunks) > 1 or hunk.before is None or not code:
            parts.append(f"# {verb} {os.path.basename(hunk.file)}:{hunk.line}")
        parts += [code] if code else []
    if any(MASK in hunk.after for hunk in hunks):
        parts.append(f"# Each {MASK} stands for a text of yours, which stays as it is.")
    if (changed := apply_to_command(edit, command.real)) != command.real:
        words = command.show(changed)
        parts.append(
            shlex.join(os.path.basename(x) if [x] == command.real[:1] else x for x in words)
        )
    return "\n".join(parts)


def _list_lines(file: SourceFile, data: bytes) -> list[str]:
    return re.split(r"\r?\n", file.hide(data).removeprefix("\ufeff"))


def _split_lines(text: str) -> list[str]:
    """Split only at line feeds, as git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def list_new_files(edit: Edit) -> dict[str, bytes | None]:
    return {file.path: code for file, code in apply_to_source(edit).items()} | dict(edit.files)


def list_added_text(edit: Edit) -> str:
    """All the text that the edit writes. For a whole file, that is the lines that differ."""
    texts = [x.text for x in edit.splices] + [word for each in edit.arguments for word in each]
    texts += [value or "" for _, value in (*edit.flags, *edit.words, *edit.variables)]
    for path, data in edit.files:
        real = Path(path).read_bytes() if os.path.isfile(path) else b""
        lines = set(real.splitlines()) ^ set((data or b"").splitlines())
        texts += [each.decode(errors="replace") for each in lines]
    return " ".join(texts) + " "


def _write_binary_patch(name: str, old: bytes, new: bytes, hidden: Collection[str]) -> str:
    """A patch for `git apply` that copies each `hidden` text from the old file, without showing it.

    The format is git's delta: https://git-scm.com/docs/gitformat-pack#_deltified_representation
    """
    delta = b"".join(
        [_write_size(len(old)), _write_size(len(new)), *_list_delta_steps(old, new, hidden)]
    )
    packed = zlib.compress(delta)
    chunks = (packed[at : at + _LINE_BYTES] for at in range(0, len(packed), _LINE_BYTES))
    lengths = string.ascii_uppercase + string.ascii_lowercase
    lines = [lengths[len(x) - 1] + base64.b85encode(x, pad=True).decode() for x in chunks]
    head = f"diff --git {name} {name}\nindex {_name_blob(old)}..{_name_blob(new)}\n"
    return "\n".join([f"{head}GIT binary patch\ndelta {len(delta)}", *lines, "\n"])


def _list_delta_steps(old: bytes, new: bytes, hidden: Collection[str]) -> Iterator[bytes]:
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
