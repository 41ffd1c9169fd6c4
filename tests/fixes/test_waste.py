"""Repeated and unused work is found by watching. See scripts/wasted.py."""

import sys

import pytest
from fixes.patching import SCRIPTS, proves
from helpers import load_report, trainprof

pytestmark = pytest.mark.xdist_group("patched")

WASTES = ("repeated-work", "unused-work", "recomputation")


def locate(mark):
    lines = (SCRIPTS / "wasted.py").read_text().splitlines()
    return f"wasted.py:{next(n for n, x in enumerate(lines, 1) if x.endswith(f'# <- {mark}'))}"


def list_findings(workshop, scene):
    return [each.finding for each in workshop.review(["wasted.py", scene], trace=True).found]


@pytest.mark.parametrize(
    ("scene", "fix", "params"),
    [
        ("run", "repeated-work", {"repeats": "run", "calls": 3}),
        ("turn", "repeated-work", {"repeats": "turn"}),
        ("rows", "repeated-work", {"repeats": "rows"}),
        ("shared", "repeated-work", {"repeats": "run"}),
        ("ignored", "unused-work", {"used": 1 / 8, "used_at": locate("reader")}),
        ("unread", "unused-work", {"used": 0}),
        ("reduced", "unused-work", {"kind": "reduced"}),
        ("decoded", "unused-work", {"used": 4 / 8000}),
        ("checkpointing", "recomputation", {}),
        ("generation", "recomputation", {}),
    ],
)
def test_the_waste_is_the_first_finding(workshop, scene, fix, params):
    first = list_findings(workshop, scene)[0]

    assert (first.id, first.where) == (fix, locate(scene))
    assert {name: first.params[name] for name in params} == params
    assert first.speedup.value > 1


def test_the_call_is_named_as_it_was_written(workshop):
    evidence = list_findings(workshop, "run")[0].evidence

    assert evidence.startswith("`smooth(table)` ran 3 times in 3 iterations with the same input")


@pytest.mark.parametrize("scene", ["random", "stateful", "dense"])
def test_a_near_miss_is_no_waste(workshop, scene):
    assert [each.id for each in list_findings(workshop, scene) if each.id in WASTES] == []


def test_a_cause_comes_before_the_remedy_for_its_symptom(workshop):
    ids = [each.id for each in list_findings(workshop, "generation")]

    assert ids.index("recomputation") < ids.index("validate-less")


@proves("recomputation", "wasted.py", "checkpointing", trace=True)
def test_the_scripts_own_switch_turns_checkpointing_off(patched):
    assert patched.changed_lines[1] == "+use_gradient_checkpointing = False"
    assert (patched.calls["checkpoint"], patched.after) == (0, patched.before)


@pytest.mark.parametrize(("scene", "repeats"), [("sample", "sample"), ("augmented", None)])
def test_a_preview_sees_whether_a_sample_loads_the_same_again(tmp_path, scene, repeats):
    command = sys.executable, SCRIPTS / "wasted.py", scene, "8"
    trainprof("run", "--preview", "--budget", "3s", "-o", "run", "--", *command, cwd=tmp_path)
    first = load_report(tmp_path / "run")["findings"][0]

    assert (first["id"], first["params"].get("repeats")) == ("slow-dataset", repeats)
