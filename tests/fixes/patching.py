"""Profiles a script, follows one fix's patch and command in a copy of it, and runs the copy.

To prove a fix's edit, put a script in scripts/ whose last line of output is JSON, and write:

    @proves("validate-less", "chores.py")
    def test_validation_is_rarer(patched):
        assert patched.calls["validate"] == 20 // patched.params["every"]
        assert patched.after["loss"] == patched.before["loss"]

A script is profiled once, however many fixes it proves. The fix may be a finding or an experiment.
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import PATIENCE_SECONDS, make_env, trainprof

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.changes.patches import apply_to_command, combine_edits, write_diff
from trainprof.profiler.fixes.plan import review_run
from trainprof.profiler.store.run import open_run

SCRIPTS = Path(__file__).with_name("scripts")
FORKER = Path(__file__).with_name("forker.py")
PLAN = "plan"  # in place of a fix's id: all of the plan's edits


def proves(fix, script, *arguments, **options):
    """Gives the test a `patched`. `options` are those of `profile`, such as `trace=True`."""
    request, name = (fix, (script, *map(str, arguments)), options), f"{fix}-{script}"
    mark = pytest.mark.parametrize("patched", [request], indirect=True, ids=[name])
    return lambda test: pytest.mark.xdist_group("patched")(mark(test))


@dataclass(frozen=True)
class Patched:
    finding: Finding | None  # None for an experiment or the plan
    params: dict
    patch: str  # as a plain diff
    command: list
    folder: Path  # of the copy
    before: dict  # the last line that the script printed
    after: dict
    calls: Counter  # that the patched script's own lines made, by the last name that they spell

    @property
    def changed_lines(self):
        """Each with its + or -, and without its indentation."""
        lines = [line for line in self.patch.splitlines()[2:] if line[0] in "+-"]
        return [line[0] + line[1:].strip() for line in lines]


class Workshop:
    def __init__(self, scratch, *modules):
        """`modules` are imported once for all the scripts."""
        self._scratch, self._profiled, self._analyses = scratch, {}, {}
        self._forker = subprocess.Popen(
            [sys.executable, FORKER, *modules],
            env=make_env({"MPLBACKEND": "Agg"}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self._forker.communicate(timeout=PATIENCE_SECONDS)

    def profile(self, command, env=None, **options):
        """The folder in which it ran."""
        key = json.dumps([command, env, options])
        if key not in self._profiled:
            folder = self._make_folder(Path(command[0]).stem)
            folder.mkdir()
            shutil.copy(SCRIPTS / command[0], folder)
            self._run(folder, command, {"window": "2:12", "trace": False, **options}, env)
            self._profiled[key] = folder
        return self._profiled[key]

    def review(self, command, **options):
        folder = self.profile(command, **options)
        if folder not in self._analyses:
            self._analyses[folder] = analyse(open_run(folder / "run").repeats[-1])
        review = review_run(self._analyses[folder])
        assert review.faults == []
        return review

    def follow(self, fix, command, **options):
        original, review = self.profile(command, **options), self.review(command, **options)
        finding, params, edit = _choose(review, fix)
        assert edit, f"{fix} has no edit for {command[0]}"
        patch = write_diff(edit, str(original), hides_text=True) or ""
        changed = apply_to_command(edit, list(command))

        copy = self._make_folder(fix)
        shutil.copytree(original, copy, ignore=shutil.ignore_patterns("run", "*.pt", "*.ckpt"))
        for each in edit.copies:
            assert trainprof(*each.command()[1:], cwd=copy).returncode == 0
        if patch:
            ceiling = make_env({"GIT_CEILING_DIRECTORIES": copy.parent})
            git = ["git", "apply", "-p0"]
            subprocess.run(git, input=patch.encode(), cwd=copy, env=ceiling, check=True)
        self._run(copy, changed, None)
        before, after = (_read_last_line(each) for each in (original, copy))
        calls = Counter(json.loads((copy / "calls.json").read_text()))
        plain = write_diff(edit, str(original), hides_text=False) or ""
        return Patched(finding, params, plain, changed, copy, before, after, calls)

    def _make_folder(self, name):
        return self._scratch / f"{len(list(self._scratch.iterdir()))}-{name}"

    def _run(self, folder, command, options, env=None):
        start = next(at for at, word in enumerate(command) if word.endswith(".py"))
        request = {"folder": str(folder), "command": command[start:], "options": options}
        line = json.dumps(request | {"env": env or {}}) + "\n"
        if start:  # Variables take effect only in a new process.
            words = [*command[:start], sys.executable, FORKER]
            answer = subprocess.check_output(
                words, input=line, env=make_env(), text=True, timeout=PATIENCE_SECONDS
            )
        else:
            print(line, end="", file=self._forker.stdin, flush=True)
            answer = self._forker.stdout.readline()
        assert answer == "0\n", (folder / "stderr.txt").read_text()


def _choose(review, fix):
    if fix == PLAN:
        edit, _ = combine_edits(each.change.edit for each in review.with_edits)
        return None, {each.fix.id: each.change.params for each in review.planned}, edit
    offers = [(x.finding, x.finding.params, x.change.edit) for x in review.found if x.fix.id == fix]
    offers += [(None, idea.params, idea.edit) for each, idea in review.ideas if each.id == fix]
    assert offers, f"no {fix} among {[each.finding.key for each in review.found]}"
    return offers[0]


def _read_last_line(folder):
    return json.loads((folder / "stdout.txt").read_text().splitlines()[-1])
