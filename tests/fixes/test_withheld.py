"""An edit that could change results is handed out only with the command that proves it."""

import shlex
from dataclasses import replace

import pytest
from changes.projects import apply, make_project

from trainprof.profiler.changes import edits
from trainprof.profiler.fixes.fix import Allowance
from trainprof.profiler.fixes.gpu import pin_memory
from trainprof.profiler.fixes.plan import advise
from trainprof.profiler.fixes.registry import list_fixes
from trainprof.profiler.workflows import make_patch
from trainprof.reports.pages import html

pytestmark = pytest.mark.xdist_group("patched")


def test_only_these_need_no_proof():
    harmless = [fix for fix in list_fixes().values() if fix.is_harmless]

    assert {fix.id for fix in harmless} == {"allocator", "anomaly-mode", "gc-in-loop"}
    assert not any(fix.alters_numbers for fix in harmless)


def test_findings_and_the_plan_give_the_command_in_place_of_the_edit(workshop):
    report = advise(workshop.review(["chores.py"]).case.analysis).report
    runnable = report.environment.runnable
    found = {each.id: each for each in report.findings}

    for each in found["validate-less"], found["log-less"], found["retained-graph"]:
        assert (each.patch, each.command) == (None, None)
        assert each.tune == report.plan.tune == ["trainprof", "tune", "--", *runnable]
    assert "--validate-every" in found["validate-less"].fix
    assert (report.plan.patch, report.plan.command) == (None, runnable)


def test_each_withheld_edit_is_named_and_the_command_is_given_once(workshop):
    patch, notices = make_patch(workshop.profile(["chores.py"]) / "run")
    analysis = advise(workshop.review(["chores.py"]).case.analysis)
    named = {x.rpartition(" ")[2] for x in notices if x.startswith("Needs proof: ")}

    assert patch == ""
    assert named >= {"(validate-less)", "(log-less)", "(checkpoint-less)", "(validation-grad)"}
    assert "".join(notices).count(shlex.join(analysis.report.plan.tune)) == 1
    assert html.render(analysis).count("trainprof tune -- ") == 1


def test_a_harmless_edit_is_handed_out(workshop):
    patch, _ = make_patch(workshop.profile(["collects.py"]) / "run")
    (finding,) = [x.finding for x in workshop.review(["collects.py"]).planned]

    assert "-import gc" in patch
    assert (bool(finding.patch), finding.tune) == (True, None)


def test_an_edit_that_clashes_is_named(workshop):
    review = workshop.review(["collects.py"])
    (found,) = review.planned
    file = review.case.project.open(found.change.place[0])
    other = replace(found.change, edit=edits.replace(file, file.calls("collect")[0], "None"))
    edit, (warning,) = replace(
        review, planned=[found, replace(found, change=other)]
    ).make_safe_edit()

    assert edit == found.change.edit
    assert "leaves out gc-in-loop" in warning.message


@pytest.mark.parametrize(
    ("script", "fix", "names"),
    [
        ("chores.py", "validate-less", "validation"),
        ("epochs.py", "validate-less", "validation checkpoint"),
        ("chores.py", "log-less", "logging"),
        ("chores.py", "checkpoint-less", "checkpoint"),
        ("plots.py", "plot-less", "plotting"),
        ("photos.py", "resize-offline", "pixels"),
        ("chores.py", "retained-graph", ""),
    ],
)
def test_a_change_allows_what_its_trade_off_tells_of(workshop, script, fix, names):
    (change,) = [x.change for x in workshop.review([script]).found if x.fix.id == fix]
    assert change.allows == set(map(Allowance, names.split()))


@pytest.mark.parametrize("line", ['y.to("cpu")', "y.to(device=back)", 'y.to(torch.device("cpu"))'])
def test_a_copy_to_the_cpu_still_blocks(tmp_path, line):
    code = f'back = "cpu"\ndevice = "cuda" if gpu else "cpu"\nf(x.to(device), {line})\n'
    project, file = make_project(tmp_path, code)
    case = type("Case", (), {"project": project})
    edit = pin_memory._stop_blocking(case, (file.path, 3, "<module>"))

    assert apply(edit, file) == code.replace("x.to(device)", "x.to(device, non_blocking=True)")
