"""The few tests that need torch, and the command as its user sees it."""

import io
import json
import re
import shutil
import signal
import sys
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from guarding import read_tree
from helpers import execute, find_text, load_report, trainprof

from trainprof.cli import main
from trainprof.profiler.verdict.tuning.tune_result import Tuning
from trainprof.reports.trial_text import print_tuning

# Groups are handed out first, and the longest test must not be left to run alone at the end.
pytestmark = pytest.mark.xdist_group("tune")

SCRIPTS = Path(__file__).with_name("scripts")
RELEASED_KEYS = """format verdict summary speedup before_ms after_ms learning trials edits untried
    warnings complete runs seconds folder patch report"""
RELEASED_TRIAL_KEYS = "id title predicted measured kept outcome reason runs judged_on learning"


def test_tune_proves_a_patch_survives_a_crash_and_destroys_nothing(guarded):
    script = Path(shutil.copy(SCRIPTS / "slow_steps.py", guarded.project))
    before, command = read_tree(guarded.project), [sys.executable, script.name]
    result = trainprof(
        *("tune", "--window", "1:8", "--try", "--no-such-flag hunter2", "--json", "--budget", "1h"),
        *("-o", guarded.output, "--", *command),
        cwd=guarded.project,
        env={"OMP_NUM_THREADS": "1"},
    )
    assert result.returncode == 0, result.stderr
    assert read_tree(guarded.project) == before
    assert not list(guarded.output.rglob(".scratch*"))
    assert re.search(r"is discarded.*Run 1:.*Run 2: .* left\)", result.stderr, re.DOTALL)

    tuning = json.loads(result.stdout)
    assert tuning.keys() >= {*RELEASED_KEYS.split()}
    trials = {trial["id"]: trial for trial in tuning["trials"]}
    assert trials["checkpoint-less"].keys() >= {*RELEASED_TRIAL_KEYS.split()}
    assert trials["checkpoint-less"]["kept"]
    assert (tuning["learning"]["verdict"], tuning["command"]) == ("identical", command)
    failed = trials["--no-such-flag '***' (try 1)"]
    assert "unrecognized arguments: --no-such-flag ***" in failed["reason"]
    assert "unrecognized arguments: --no-such-flag hunter2" in result.stderr
    log = Path(re.search(r"output is in (.*)\.$", failed["reason"])[1])
    assert ("hunter2" in log.read_text(), log.stat().st_mode & 0o777) == (True, 0o600)
    log.unlink()
    assert [*find_text(guarded.output, "hunter2"), *find_text(guarded.output, "# iterations")] == []
    assert "<html" in Path(tuning["report"]).read_text()
    # The runs behind the total were of the patched source.
    saves = [
        load_report(guarded.output / x)["occasions"]["checkpoint"] for x in ("before", "after")
    ]
    assert saves[0]["times"] == 10 > saves[1]["times"]
    assert execute("git", "apply", "-p0", tuning["patch"], cwd=guarded.project).returncode == 0
    assert "SAVE_EVERY = 10  # iterations" in script.read_text()

    print_tuning(msgspec.convert(tuning, Tuning), text := io.StringIO())
    assert re.search(r"x \(.* identical +kept", text.getvalue())
    assert re.search(r"^--no-such-flag .* failed", text.getvalue(), re.MULTILINE)
    assert re.search(r"trade away\n.*crash could lose", text.getvalue())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "No command was given"),
        (("--budget", "soon", "true"), "'soon' is not a budget"),
        (("--try", "--name 'open", "true"), "Check its quotes"),
        (("--try", " ", "true"), "--try is empty"),
        (("--also", "magic", "true"), "Give all, or one of"),
    ],
)
def test_wrong_usage_is_explained(arguments, message):
    result = CliRunner().invoke(main, ["tune", *arguments], catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "checkpoints", "true"), "checkpoints is already in use"),
        (("-o", "../out", sys.executable, "-c", "1 / 0"), "ZeroDivisionError"),
        (("-o", "../out", sys.executable, "-c", "pass"), "No training was seen"),
        (("-o", "../out", "--budget", "1s", "sleep", "60"), "It was ended after 1 s"),
        (("-o", "../out", "sh", "-c", "kill -9 $$"), "for want of memory"),
        (("-o", "../out", "sh", "-c", "sync"), "add --allow sync"),
    ],
)
def test_bad_input_gets_a_clear_error(guarded, monkeypatch, arguments, message):
    before, handler = read_tree(guarded.project), signal.getsignal(signal.SIGTERM)
    monkeypatch.chdir(guarded.project)
    try:
        result = CliRunner().invoke(main, ["tune", *arguments], catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert read_tree(guarded.project) == before


def test_a_trial_settles_which_of_two_settings_with_one_value_is_meant(guarded):
    script = Path(shutil.copy(SCRIPTS / "two_tens.py", guarded.project))
    (settings := guarded.project / "settings.yaml").write_text("a: 10\nb: 10  # steps\n")
    words = "--json", "--budget", "1h", "-o", guarded.output, sys.executable, script.name
    result = trainprof("tune", *words, cwd=guarded.project)
    assert result.returncode == 0, result.stderr
    tuning = json.loads(result.stdout)

    assert execute("git", "apply", "-p0", tuning["patch"], cwd=guarded.project).returncode == 0
    assert re.fullmatch(r"a: 10\nb: (50|100)  # steps\n", settings.read_text())
    assert tuning["learning"]["verdict"] == "identical"
