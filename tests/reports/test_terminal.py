"""The summary of a run in the terminal."""

import io
import re
from pathlib import Path

import pytest
from msgspec import structs

from trainprof.profiler.analysis.samples.lines import hottest_lines
from trainprof.profiler.analysis.samples.placement import Sample
from trainprof.profiler.analysis.schema import (
    Efficiency,
    Experiment,
    OutOfMemory,
    Plan,
    Ratio,
    Throughput,
    Verdict,
)
from trainprof.reports.terminal import print_summary

from .made_up import FINDINGS, MAIN, MEMORY, make_analysis, make_ranks, record


def summarise(report, stream=None, **changes):
    stream = stream or io.StringIO()
    print_summary(structs.replace(report, **changes), Path("runs/one"), stream)
    stream.seek(0)
    return stream.read()


def flatten(text):
    return " ".join(text.split())


@pytest.fixture
def report(analysis):
    return analysis.report


@pytest.mark.parametrize(
    "expected",
    [
        "An iteration takes 50.0 ms: 50% data, 30% validation, 20% compute.",
        "Validation happened 6 times, every 10 iterations, at 150 ms each.",
        "data 40% train.py:7 return image.resize((64, 64))",
        "V100 was busy for 25% of the trace. 80% of its idle time came from data.",
        "Peak memory: process 3.0 GiB (+8.0 MiB an iteration), device 1.0 GiB of 8.0 GiB.",
        "Fixes 1 and 2 together should make it 2.10x faster (1.80 to 2.40).",
        "1. Every photo is resized on every read: 1.60x (1.40 to 1.70) train.py:7",
        "Fix: Validate every 50 iterations. if step",
        "validate() Trade-off: The curve gets fewer points.",
        "3. The loss keeps its graph Memory grows.",
        "Next: trainprof view runs/one",
    ],
)
def test_the_summary_says(report, expected):
    assert expected in flatten(summarise(report))


def test_it_stays_short_and_narrow_with_many_findings_and_ranks(report):
    ranks = make_ranks(report, 256)
    lines = summarise(report, findings=FINDINGS * 7, ranks=ranks, warnings=[]).splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 65
    assert [line for line in lines if line != line.rstrip()] == []
    assert "The report explains all 21." in lines
    assert "from 1% (rank 5) to 43% (rank 255)" in flatten(" ".join(lines))


def test_a_fix_is_never_wrapped_or_cut(report):
    fix = f"if ready:\n    {'validate(model, loader); ' * 5}done()"
    text = summarise(report, findings=[structs.replace(FINDINGS[0], fix=fix)])
    assert "\n".join(f"     {line}" for line in fix.splitlines()) in text


def test_a_healthy_run_is_told_so(report):
    verdict = Verdict("compute", True, "The loop is healthy.", {}, {})
    text = summarise(report, findings=[], plan=None, verdict=verdict)
    assert "The loop is healthy." in text
    assert "faster" not in text


def test_a_plan_that_saves_only_setup_promises_no_speedup(report):
    text = summarise(report, findings=FINDINGS[2:], plan=Plan(["leak"], Ratio(1, 1, 1), 4.0))
    assert "One fix should save 4.00 s at each start." in text


def test_running_out_of_memory_comes_first(tmp_path):
    failure = OutOfMemory("device", "compute", None, 1, None, None, None, "It ran out in forward.")
    report = record(tmp_path / "run", iterations=0, exit_code=1).report
    text = summarise(report, memory=structs.replace(MEMORY, out_of_memory=failure))
    assert text.lstrip().startswith("It ran out in forward.")


def test_a_runs_words_stay_text(tmp_path):
    text = summarise(make_analysis(tmp_path, text="[bold]:cat:\x1b[2J\u202e").report)
    assert text.count("[bold]:cat:") > 5
    assert not re.search("[\x1b\u202e]", text)


def test_an_ascii_stream_gets_ascii(tmp_path):
    report = make_analysis(tmp_path, text="größe_" * 20).report
    assert "##########" in summarise(report, io.TextIOWrapper(io.BytesIO(), "ascii"))


def test_the_first_lines_give_throughput_and_efficiency(report):
    efficiency = Efficiency(1e9, 2.5e10, 1e11, 0.25, "fp32", 2)
    text = summarise(report, throughput=Throughput(640, 19200), efficiency=efficiency)
    assert text.splitlines()[3:5] == [
        "It trains on 640 samples and 19,200 tokens a second.",
        "Compute runs at 25 GFLOP/s: 25% of this machine's fp32 peak on 2 threads.",
    ]


@pytest.mark.parametrize(("alters", "flags"), [(False, ""), (True, "--also all ")])
def test_experiments_are_offered_when_no_finding_has_a_gain(report, alters, flags):
    experiments = [Experiment("compile", "torch.compile", alters)]
    text = summarise(report, findings=FINDINGS[2:], plan=None, experiments=experiments)
    assert f"torch.compile Try them: trainprof tune {flags}-- python train.py --fast" in flatten(
        text
    )
    assert "Try them" not in summarise(report, experiments=experiments)


def test_a_plan_names_its_patch_and_a_command_that_differs(report):
    plan = structs.replace(report.plan, patch="a diff", command=["python", "train.py", "-j", "2"])
    text = summarise(report, plan=plan)
    assert "Patch: trainprof report runs/one --patch\nThen run: python train.py -j 2\n" in text
    same = structs.replace(plan, command=report.environment.command)
    assert "Then run" not in summarise(report, plan=same)


def test_each_command_that_proves_edits_is_given_once(report):
    plain, asked = ["trainprof", "tune", "--", "x"], ["trainprof", "tune", "--also", "y", "--", "x"]
    findings = [structs.replace(FINDINGS[0], tune=each) for each in (plain, asked, None, plain)]
    assert (
        "Prove and patch fixes 1 and 4: trainprof tune -- x\n"
        "Prove and patch fix 2: trainprof tune --also y -- x\n"
    ) in summarise(report, findings=findings)


def test_a_call_into_a_framework_shows_the_functions_beneath_it(analysis):
    frames = [("transformers/bert.py", "Bert.forward"), ("torch/nn/linear.py", "Linear.forward")]
    stack = (MAIN, *((f"/venv/site-packages/{file}", 1, name) for file, name in frames))
    lines = hottest_lines([Sample("compute", "", stack, 1.0)], analysis.measured.code)
    assert "50% Bert.forward bert.py" in flatten(summarise(analysis.report, lines=lines))
