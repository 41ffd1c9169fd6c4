"""Reads what a trial did, from its output and from scratch space before that is deleted."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np

from ...inside.rehearsal.settings import PROOF_FOLDER
from ...launch.guard import show_path
from .checkpoints import read_leaves
from .trial_record import Output, Training

PRINTED, TRACKED = "the output", "the tracker"

_MOST_BYTES = 2**24  # of a file's end
_MOST_FILES = 2000
_NOT_RESULTS = {"site-packages", "__pycache__"}  # Python writes there as it imports.
_TIMESTAMP = re.compile(
    r"\d{4}[-/_]?\d\d[-/_]?\d\d[-_T /]?\d\d[-:_]?\d\d(?:[-:_]?\d\d)?(?:[.,]\d+)?|\d{4}-\d\d-\d\d"
    r"|\b\d+:\d\d(?::\d\d)?(?:[.,]\d+)?\b|(?<![\d.])1\d{9}(?:\.\d+)?\b"
)
_NUMBER = r"[-+]?(?:\d+(?:\.(?P<decimals>\d+))?(?:e(?P<power>[-+]?\d{1,3}))?|nan|inf)"
_TOKEN = re.compile(
    rf"(?P<number>(?<![\w.]){_NUMBER})(?![\w.]*\w)(?= ?(?P<unit>[a-z/]*))"
    r"|(?P<word>[^\W\d][\w./-]*)|[\w.]+|(?P<comma>[,\t])",
    re.IGNORECASE,
)
# Progress bars, warnings, and torch's own log, whose lines begin like `W1231 05:29:13 4567 torch/`.
_NO_FIGURES = re.compile(r"it/s|s/it|\d%\||[━█]|Warning\b|\r.|\b[VIWE]\d{4} +\d+ .*torch/\S+:\d+\]")
_COLOURS = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
# Times, speeds and memory. A faster run differs in these, even if two slow ones happen to agree.
_MACHINE_UNITS = re.compile(
    r"[mµun]?s|secs?|seconds|mins?|minutes|h|hours|[kmgt]i?b|.*/s(ec)?", re.I
)
_MACHINE_LABELS = re.compile(
    r"(?<![a-z])(time|runtime|elapsed|took|eta|seconds|secs?|ms|duration|speed|throughput|mfu|sps"
    r"|fps|flos|mem|memory|rss|pid)(?![a-z])",
    re.IGNORECASE,
)


def read_trainings(scratch: Path) -> list[Training]:
    files = sorted((scratch / PROOF_FOLDER).glob("*.json"))
    # JSON has no NaN, which a loss may be, but Python's own reader takes it.
    trainings = [msgspec.convert(json.loads(each.read_bytes()), Training) for each in files]
    return sorted(trainings, key=lambda each: each.rank)


def read_outputs(
    scratch: Path, log: Path, ours: Collection[str], trainings: list[Training]
) -> dict[str, Output]:
    """By name. `ours` are the files that the trial was given in place of the user's."""
    outputs = {PRINTED: _read_file(log), TRACKED: Output()}
    for training in trainings[:1]:
        outputs[TRACKED].figures = {
            (name,): [(each, 0.0) for each in values]
            for name, values in training.tracked.items()
            if not _MACHINE_LABELS.search(name)
        }
    root, given = scratch / "files", set(map(os.path.realpath, ours))
    files = sorted(each for each in root.rglob("*") if each.is_file() and not each.is_symlink())
    for file in files[:_MOST_FILES]:
        real = f"/{file.relative_to(root)}"
        if real not in given and _NOT_RESULTS.isdisjoint(Path(real).parts):
            outputs[_TIMESTAMP.sub("TIME", show_path(real))] = _read_file(file)
    return outputs


def _read_file(path: Path) -> Output:
    output = Output()
    if (leaves := read_leaves(path)) is not None:
        for name, value in leaves:
            key = _TIMESTAMP.sub("TIME", name).strip(".")
            if isinstance(value, np.ndarray):
                output.tensors[key] = value.tolist()
            elif not _MACHINE_LABELS.search(key):
                output.figures.setdefault((key,), []).append((value, 0.0))
        return output
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MOST_BYTES))
        data = file.read()
    if b"\0" in data:
        return Output(digest=hashlib.sha256(data).hexdigest())
    return read_text(data.decode(errors="replace"))


def read_text(text: str) -> Output:
    """A figure is known by its line's first word, by its own label, and by its column."""
    output = Output()
    lines = _TIMESTAMP.sub("", _COLOURS.sub("", text)).split("\n")
    is_table = re.fullmatch(r"[^\W\d][\w/ ().-]*(,[\w/ ().-]+)+\s*", lines[0])
    header = [each.strip() for each in lines[0].split(",")] if is_table else []
    for line in (each for each in lines if not _NO_FIGURES.search(each)):
        first, label, column, place = "", "", 0, 0
        for token in _TOKEN.finditer(line):
            column += bool(token["comma"])
            if token["number"]:
                name = header[column] if column < len(header) and not label else label
                if not (_MACHINE_UNITS.fullmatch(token["unit"]) or _MACHINE_LABELS.search(name)):
                    key = first, str(column if header or not label else place), name
                    output.figures.setdefault(key, []).append(_read_figure(token))
                place += 1
            if word := token["word"]:
                first, label, place = first or word, word, 0
    return output


def _read_figure(token: re.Match[str]) -> tuple[float, float]:
    digits = len(token["decimals"] or "")
    power = min(0, int(token["power"] or 0))
    return float(token["number"]), 10.0 ** (power - digits) if digits else 0.0
