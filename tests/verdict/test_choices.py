"""What is tried, with what, and on which iterations."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from trainprof.profiler.analysis.schema import Finding, Ratio
from trainprof.profiler.fixes.fix import Advice, Fix, Idea, Order
from trainprof.profiler.fixes.plan import Found
from trainprof.profiler.source.commands import Command
from trainprof.profiler.source.edits import NO_EDIT, Copy, Edit
from trainprof.profiler.source.edits import replace as replace_node
from trainprof.profiler.source.patches import apply_to_source, write_diff
from trainprof.profiler.source.tree import SourceFile
from trainprof.profiler.store.records import Loader
from trainprof.profiler.tuning.choices import bundle, choose_variants, match_findings
from trainprof.profiler.tuning.copies import point_at_copies, prepare_copies
from trainprof.profiler.tuning.measurement import Measurement
from trainprof.profiler.tuning.steps import list_steps
from trainprof.profiler.tuning.variants import Variant, parse_tries
from trainprof.profiler.tuning.windows import choose_window

LOADER = Loader(500, 31, 16, 0, None, False, False)
COMMAND = ["python", "train.py", "--fast"]
COPY = Edit(copies=(Copy("photos", "photos-64", 64, False),))


def flag(name, value="1"):
    return Edit(flags=(((name,), value),))


def found(id, edit=None, gain=1.5, tweaks=None, params=None, **fix):
    edit = flag(f"--{id}") if edit is None else edit
    words = dict.fromkeys(("title", "evidence", "action", "snippet"), "")
    advice = Advice(place=None, edit=edit, tweaks=tweaks or {}, **words)
    speedup = Ratio(gain, gain - 0.1, gain + 0.01)
    finding = Finding(id, id, None, "", "", params or {}, speedup, key=id)
    return Found(Fix(id, id, "data", **fix), advice, finding)


def idea(id, alters_numbers=False, **fields):
    fix = Fix(id, id, "compute", alters_numbers=alters_numbers)
    return fix, Idea(id, **({"edit": flag(f"--{id}")} | fields))


def choose(findings=(), ideas=(), also=(), tries=()):
    review = SimpleNamespace(
        found=findings,
        planned=findings,
        ideas=ideas,
        case=SimpleNamespace(project=SimpleNamespace(command=COMMAND)),
        predict=lambda _: Ratio(2, 2, 2),
    )
    return bundle(choose_variants(review, also), parse_tries(tries), review)


def list_trials(*arguments, **options):
    return [x.title for x in choose(*arguments, **options) if not x.skip_reason]


def test_findings_share_a_trial_and_so_do_the_harmless_experiments():
    findings = [found("resize"), found("workers", order=Order.HIDES_WORK), found("validate")]
    ideas = [idea("allocator"), idea("threads", needs_cores=True), idea("fused")]
    assert [(x.title, x.is_later) for x in choose(findings, ideas)] == [
        ("resize, validate", False),
        ("allocator, fused", True),
        ("workers", True),
        ("threads", True),
    ]


def test_what_alters_the_numbers_is_tried_on_request_and_the_slow_starter_last():
    ideas = [idea("compile", True, warm_up_seconds=600), idea("autocast", True)]
    assert list_trials(ideas=ideas) == []
    assert list_trials(ideas=ideas, also=["compile"]) == ["compile"]
    assert list_trials(ideas=ideas, also=["all"]) == ["autocast", "compile"]


def test_only_a_request_by_name_hears_why_it_does_not_apply():
    ideas = [idea("tf32", True, skip_reason="No GPU.")]
    assert choose(ideas=ideas, also=["all"]) == []
    assert [x.skip_reason for x in choose(ideas=ideas, also=["tf32"])] == ["No GPU."]


def test_what_cannot_gain_or_changes_nothing_is_skipped():
    variants = choose([found("tiny", gain=1.0), found("given", flag("--fast", None))])
    assert [x.skip_reason for x in variants] == [
        "At best it would gain under 2%.",
        "The command has it already.",
    ]


def test_an_edit_is_never_helped_by_a_tweak_and_a_tweak_runs_alone():
    findings = [found("a", tweaks={"x": 1}), found("b", NO_EDIT, tweaks={"y": 1}), found("c")]
    assert [(x.title, x.tweaks) for x in choose(findings)] == [("a, c", {}), ("b", {"y": 1})]


def test_edits_that_clash_do_not_share_a_trial():
    assert list_trials([found("a", flag("--n", "1")), found("b", flag("--n", "2"))]) == ["a", "b"]


def test_the_users_value_for_a_flag_outranks_ours():
    assert list_trials([found("every"), found("b")], tries=["--every 7"]) == ["--every 7", "b"]


def test_the_patch_names_the_copy_as_a_person_would_and_only_trials_read_the_output(tmp_path):
    file = SourceFile("/project/train.py", b'root = "photos/train"\n', True)
    edit = replace_node(file, file.tree.body[0].value, '"photos-64/train"') + COPY
    made = []
    ready = prepare_copies(
        Variant("resize", "", edit=edit),
        tmp_path,
        lambda _, output, **__: made.append(output),
        1,
        9,
    )
    assert made == [tmp_path / "prepared" / "photos-64"]
    assert '+root = "photos-64/train"' in write_diff(ready.edit, "/project", False)
    [code] = apply_to_source(point_at_copies(ready.edit, tmp_path, in_source=True)).values()
    assert code.decode() == f'root = "{made[0]}/train"\n'
    steps = list_steps(ready, COMMAND, Command(COMMAND, COMMAND), tmp_path)
    assert steps[-1].after == "trainprof prepare photos --size 64 -o photos-64"


def test_a_folder_that_a_flag_names_is_changed_in_the_command(tmp_path):
    variant = Variant("resize", "", edit=flag("--data", "photos-64") + COPY)
    ready = prepare_copies(variant, tmp_path, lambda *_, **__: None, 1, 9)
    assert ready.apply_to(COMMAND)[-2:] == ["--data", f"{tmp_path}/prepared/photos-64"]
    late = prepare_copies(variant, tmp_path, pytest.fail, 10, 9)
    assert "Give a larger --budget" in late.skip_reason


def test_a_flag_inherits_the_prediction_of_the_advice_that_it_follows():
    advice = found("validate-less", gain=1 / 0.6, params={"every": 50}).finding
    first = Measurement(seconds={}, iterations=50, wall_seconds=9, every={"validation": 10})

    def predict(period):
        matched = match_findings([advice], first, replace(first, every={"validation": period}))
        return {id: ratio.value for id, ratio in matched.items()}

    assert predict(50) == {"validate-less": pytest.approx(1 / 0.6)}
    assert predict(20) == {"validate-less": pytest.approx(1 / 0.75)}
    assert predict(10) == {}


@pytest.mark.parametrize(
    ("arguments", "must_wait", "stop"),
    [
        ("--validate-every 100", True, 100),
        ("eval_steps=80", True, 80),
        ("eval_steps=80", False, 50),
        ("--batch-size 128", True, 50),
        ("--save-every 9999", True, 50),
    ],
)
def test_the_window_reaches_a_rarer_validation_if_it_must_and_can(arguments, must_wait, stop):
    assert choose_window(parse_tries([arguments]), (10, 50), 0.1, LOADER, must_wait) == (10, stop)


def test_the_window_outlasts_noise_and_the_workers_queues():
    assert choose_window([], (10, 50), 0.001, LOADER, True) == (10, 2010)
    workers = Variant("loader-workers", "", params={"workers": 16})
    assert choose_window([workers], (10, 50), 0.1, LOADER, True) == (32, 160)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("--every 500", True), ("--evaluate=epoch", True), ("--every 0", False), ("--no-plot", False)],
)
def test_a_flag_switches_work_off_or_postpones_it(arguments, expected):
    assert ("validation" in parse_tries([arguments])[0].postpones) is expected
