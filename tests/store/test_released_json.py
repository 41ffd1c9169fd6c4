"""What the first release printed for the saved runs. Later ones add keys, and change none."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from trainprof.cli import main

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
# Sentences may be reworded, and advice may improve. Their keys and types stay.
FREE = {"findings", "next_steps", "plan", "verdict", "message"}


def _allow(path):
    """Samples that were once dropped are now placed, which moves a line by microseconds."""
    return 1e-5 if path.startswith(".lines.") else None


def drop_guesses(report):
    """The first release also gave lines and parts of loading that stood on a few stacks."""
    report["window"]["phases"]["data"]["parts"] = {}
    del report["lines"]["other"]
    report["lines"] = {phase: lines[:1] for phase, lines in report["lines"].items()}


def list_changes(old, new, is_exact, path=""):
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}.{key} is gone"
            else:
                yield from list_changes(
                    value, new[key], is_exact and key not in FREE, f"{path}.{key}"
                )
    elif isinstance(old, list) and isinstance(new, list):
        if is_exact and len(old) != len(new) and not path.startswith(".lines."):
            yield f"{path} has {len(new)} entries, not {len(old)}"
        if not is_exact and all(isinstance(each, dict) and "id" in each for each in old):
            order = [each["id"] for each in old]  # Better predictions may rank findings anew.
            yield from (f"{path} lacks {x}" for x in order if x not in [y["id"] for y in new])
            new = sorted((x for x in new if x["id"] in order), key=lambda x: order.index(x["id"]))
        for pair in zip(old, new, strict=False):
            yield from list_changes(*pair, is_exact, f"{path}[]")
    elif is_exact and old is not None and new != pytest.approx(old, abs=_allow(path)):
        yield f"{path} is {new!r}, not {old!r}"
    elif None not in (old, new) and type(old) is not type(new):
        yield f"{path} is a {type(new).__name__}"


@pytest.mark.parametrize(
    ("pinned", "words", "is_exact"),
    [
        ("report", "report run-format-1", True),
        ("compare", "compare run-format-1 copy", True),
        ("import", "report import-format-1", False),  # Its steps were timed by the host.
    ],
)
def test_the_released_json_still_holds(tmp_path, monkeypatch, pinned, words, is_exact):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))
    shutil.copytree("run-format-1", "copy")
    result = CliRunner().invoke(main, [*words.split(), "--json"], catch_exceptions=False)
    released = json.loads(Path("released-json", f"{pinned}.json").read_text())
    if pinned == "report":
        drop_guesses(released)
    assert list(list_changes(released, json.loads(result.stdout), is_exact)) == []
