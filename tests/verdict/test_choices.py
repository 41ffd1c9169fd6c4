"""What `tune` tries, with what, and in which order."""

from types import SimpleNamespace

import pytest

from trainprof.profiler.analysis.schema import Finding, Ratio
from trainprof.profiler.changes.commands import Command
from trainprof.profiler.changes.edits import Edit, ImageCopy, replace
from trainprof.profiler.changes.patches import apply_to_command, apply_to_source, write_diff
from trainprof.profiler.changes.tree import SourceFile
from trainprof.profiler.fixes.fix import Allowance, Change, Fix, Order
from trainprof.profiler.fixes.plan import Found
from trainprof.profiler.verdict.tuning.choices import (
    Candidate,
    choose_candidates,
    describe_tries,
    group_candidates,
)
from trainprof.profiler.verdict.tuning.copies import point_at_copies, prepare_copies
from trainprof.profiler.verdict.tuning.write_up import list_steps

COMMAND = ["python", "train.py", "--fast"]
COPY = Edit(copies=(ImageCopy("photos", "photos-64", 64, False),))


def flag(name, value="1"):
    return Edit(flags=(((name,), value),))


def found(id, edit=None, gain=1.5, allows=(), **fix):
    change = Change(
        title="", edit=edit or flag(f"--{id}"), evidence="seen", allows=frozenset(allows)
    )
    finding = Finding(id, id, None, "", "", {}, Ratio(gain, gain - 0.1, gain + 0.01), key=id)
    return Found(Fix(id, id, "data", **fix), change, finding)


def idea(id, alters_numbers=False, **fields):
    fix = Fix(id, id, "compute", alters_numbers=alters_numbers)
    return fix, Change(title=id, edit=flag(f"--{id}"), **fields)


def choose(findings=(), ideas=(), also=(), tries=()):
    case = SimpleNamespace(project=SimpleNamespace(command=COMMAND))
    review = SimpleNamespace(found=findings, ideas=ideas, case=case)
    return choose_candidates(review, also, describe_tries(tries, keep_text=False))


def list_trials(*arguments, **options):
    groups = group_candidates(choose(*arguments, **options))
    return [", ".join(each.id for each in group) for group in groups]


def test_exact_findings_share_a_trial_and_the_others_follow():
    findings = [found("plot"), found("workers", order=Order.HIDES_WORK), found("validate")]
    findings.append(found("resize", allows=[Allowance.PIXELS]))
    trials = ["plot, validate", "resize", "workers", "threads"]
    assert list_trials(findings, [idea("threads")]) == trials


def test_what_was_asked_for_comes_first_and_a_slow_starter_last():
    ideas = [idea("compile", True, warm_up_seconds=600), idea("autocast", True)]
    assert list_trials([found("a")], ideas) == ["a"]
    assert list_trials([found("a")], ideas, ["compile"], [("-x",)]) == ["-x", "compile", "a"]
    assert list_trials([found("a")], ideas, ["all"]) == ["a", "autocast", "compile"]


def test_only_a_request_by_name_hears_why_it_does_not_apply():
    ideas = [idea("tf32", True, skip_reason="No GPU.")]
    assert choose(ideas=ideas, also=["all"]) == []
    assert [x.reason for x in choose(ideas=ideas, also=["tf32"])] == ["No GPU."]


def test_what_cannot_gain_or_changes_nothing_is_skipped():
    findings = [found("tiny", gain=1.0), found("given", flag("--fast", None)), found("every")]
    assert [x.reason for x in choose(findings, tries=[("--every", "7")])[1:]] == [
        "At best it would gain under 2%.",
        "The command has it already.",
        "--every 7 sets the same thing.",
    ]


def test_edits_that_clash_do_not_share_a_trial():
    assert list_trials([found("a", flag("--n", "1")), found("b", flag("--n", "2"))]) == ["a", "b"]


def test_the_patch_names_the_copy_as_a_person_would_and_only_trials_read_the_output(tmp_path):
    file, made = SourceFile("/project/train.py", b'root = "photos/train"\n', True), []
    change = Change(
        title="", edit=replace(file, file.tree.body[0].value, '"photos-64/train"') + COPY
    )
    ready = prepare_copies(change, tmp_path, lambda _, output, **__: made.append(output), 1, 9)

    assert made == [tmp_path / "prepared" / "photos-64"]
    assert '+root = "photos-64/train"' in write_diff(ready.edit, "/project", False)
    [code] = apply_to_source(point_at_copies(ready.edit, tmp_path, in_source=True)).values()
    assert code.decode() == f'root = "{made[0]}/train"\n'
    steps = list_steps([Candidate("", ready)], COMMAND, Command(COMMAND, COMMAND), tmp_path)
    assert steps[-1].after == "trainprof prepare photos --size 64 -o photos-64"


def test_a_folder_that_a_flag_names_is_changed_in_the_command(tmp_path):
    change = Change(title="", edit=flag("--data", "photos-64") + COPY)
    ready = prepare_copies(change, tmp_path, lambda *_, **__: None, 1, 9)

    assert apply_to_command(ready.edit, [])[-1] == f"{tmp_path}/prepared/photos-64"
    assert (
        "Give a larger --budget" in prepare_copies(change, tmp_path, pytest.fail, 10, 9).skip_reason
    )
