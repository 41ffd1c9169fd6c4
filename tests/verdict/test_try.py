"""`trainprof try` as its user sees it. tests/cli/test_mcp.py has a change that is accepted."""

import io
import json
import shutil
import sys
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from guarding import read_tree
from helpers import execute, find_text, trainprof

from trainprof.cli import main
from trainprof.profiler.verdict.trying.try_result import TryResult
from trainprof.reports.trial_text import print_judgement

pytestmark = pytest.mark.xdist_group("try")

SCRIPT = Path(__file__).with_name("scripts") / "slow_steps.py"
AUTHOR = "-c", "user.name=x", "-c", "user.email=x@example.com"


def test_a_dropped_save_is_refused_and_asking_again_adds_to_the_evidence(guarded, tmp_path):
    script = Path(shutil.copy(SCRIPT, guarded.project))
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        assert execute("git", *AUTHOR, *words, cwd=guarded.project).returncode == 0
    script.write_text(script.read_text().replace("EVERY = 1 ", "EVERY = 10 "))
    before = read_tree(guarded.project)

    def ask(name, *options):
        words = "try", "--json", *options, "-o", tmp_path / name, sys.executable, script.name
        result = trainprof(*words, cwd=guarded.project, env={"XDG_STATE_HOME": tmp_path})
        return result.returncode, json.loads(result.stdout)

    code, first = ask("first")
    assert (code, first["accepted"], first["changed_files"]) == (3, False, [script.name])
    assert first["learning"]["detail"] == "It saves 1 time in the rehearsal, not 10."
    assert first["speedup"]["low"] > 1
    assert first["phases"]["checkpoint"]["verdict"] == "faster"
    code, second = ask("second", "--keep-changed")
    assert (code, second["accepted"], second["verdict"]) == (0, True, "faster")
    assert second["pairs"] > first["pairs"]
    assert read_tree(guarded.project) == before
    assert find_text(tmp_path / "first", "week of training") == []

    print_judgement(msgspec.convert(first, TryResult), text := io.StringIO())
    assert "What differs\n  It saves 1 time" in text.getvalue()


def test_a_change_that_crashes_has_failed(guarded):
    words = "--json", "--with", "--no-such-flag", "-o", guarded.output, sys.executable, SCRIPT
    result = trainprof("try", *words, cwd=guarded.project)
    judgement = json.loads(result.stdout)

    assert (result.returncode, judgement["verdict"], judgement["speedup"]) == (3, "failed", None)
    assert "unrecognized arguments: --no-such-flag" in judgement["summary"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ((), 2, "No command was given"),
        (("--against", "x", "--patch", "y", "true"), 2, "Give only one of them"),
        (("--with", "'open", "true"), 2, "Check its quotes"),
        (("true",), 1, "in no git repository"),
        (("--patch", "missing.patch", "true"), 1, "Cannot read missing.patch"),
    ],
)
def test_bad_input_gets_a_clear_error(tmp_path, monkeypatch, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["try", *arguments], catch_exceptions=False)
    assert (result.exit_code, message in result.output) == (code, True)
    assert list(tmp_path.iterdir()) == []
