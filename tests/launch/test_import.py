import gzip
import io
import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from click.testing import CliRunner
from helpers import trainprof

from trainprof.cli import main
from trainprof.profiler import compare, load_report
from trainprof.profiler.launch.importing import find_traces, import_traces
from trainprof.profiler.store.folder import create_run
from trainprof.profiler.traces import WHAT_IFS
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports import terminal
from trainprof.reports.pages import html

pytestmark = pytest.mark.xdist_group("imported_traces")

# Imported by a released version, which timed it by the host, and so never remade. The host queues a
# step in 4 ms, 1 ms of it loading. The GPU needs 20 ms, and begins with a backlog of 10 ms.
FORMAT_1 = Path(__file__).resolve().parents[1] / "fixtures" / "import-format-1"


def imported(path, run):
    create_run(run)
    import_traces(find_traces([path]), run)
    return load_report(run)


@pytest.fixture(scope="module")
def recorded(shared, tmp_path_factory):
    """Each recorded trace's run folder and analysis, by its path among the traces."""
    runs = {}
    for file in sorted((shared / "traces").rglob("*.json.gz")):
        run = tmp_path_factory.mktemp("trace") / "run"
        create_run(run)
        import_traces([file], run)
        runs[str(file.relative_to(shared / "traces"))] = run, analyse_folder(run)
    return runs


def test_every_recorded_trace_gives_its_expected_figures(shared, recorded):
    for name, expected in json.loads((shared / "traces/expected.json").read_text()).items():
        report = recorded[name][1].report
        seen = {
            "device_busy_ms": report.device.busy_seconds,
            "device_span_ms": report.device.span_seconds,
        }
        assert report.iterations == expected["iterations"], name
        assert seen == pytest.approx({key: expected[key] / 1e3 for key in seen}, rel=0.01), name
        assert set(report.device.what_if) == set(WHAT_IFS)
        assert (report.origin, report.complete, report.setup_seconds) == ("trace", True, None)
        if published := expected.get("published_mean_step_us"):
            step_us = report.window.seconds / report.window.iterations * 1e6
            assert step_us == pytest.approx(published["step"], rel=1e-3), name


def test_a_step_ends_when_its_device_work_does(shared, recorded):
    for name, expected in json.loads((shared / "traces/pairs/expected.json").read_text()).items():
        analysis = recorded[f"pairs/{name}"][1]
        steps_ms = analysis.measured.timeline.seconds.sum(axis=1).to_numpy() * 1e3
        window = analysis.report.window
        # The expected figures include the profiler's own time between two steps.
        assert steps_ms[1:] == pytest.approx(expected["end_to_end_ms"], abs=0.05), name
        mean_ms = fmean(expected["end_to_end_ms"])
        assert window.seconds / window.iterations * 1e3 == pytest.approx(mean_ms, abs=0.03), name
        assert window.phases["compute"].share > 0.9, name


@pytest.mark.parametrize(
    ("before", "after", "speedup", "phase"),
    [
        ("pairs/rtx3060_compile", "pairs/rtx3060_reduce_overhead", 1.00, None),
        ("pairs/rtx5080_eager", "pairs/rtx5080_cuda_graph", 2.63, "compute"),
        ("v100_resnet50_workers0", "v100_resnet50_workers4", 1.26, "data"),
    ],
)
def test_a_cure_is_credited_with_its_true_gain(recorded, before, after, speedup, phase):
    comparison = compare(*(recorded[f"{name}.json.gz"][0] for name in (before, after)))
    assert comparison.speedup.value == pytest.approx(speedup, rel=0.01)
    assert (comparison.verdict == "faster") == (speedup > 1)
    for side in (comparison.before, comparison.after):
        assert side.device_busy_ms <= side.iteration_ms
    if phase:
        gains = {n: (x.before_ms or 0) - (x.after_ms or 0) for n, x in comparison.phases.items()}
        assert max(gains, key=gains.get) == phase


@pytest.mark.parametrize(
    ("name", "what_if", "speedup", "error"),
    [
        ("v100_resnet50_workers0", "no-loader-wait", 1.26, 0.10),
        ("pairs/rtx5080_eager", "graph-step", 2.63, 0.15),
        ("pairs/rtx3060_compile", "graph-model", 1.00, 0.05),
    ],
)
def test_a_cure_is_foreseen_from_the_trace_before_it(recorded, name, what_if, speedup, error):
    gain = recorded[f"{name}.json.gz"][1].report.device.what_if[what_if]
    assert gain.value == pytest.approx(speedup, rel=error)
    assert gain.low <= gain.value <= gain.high


def test_findings_promise_what_the_replay_gives(recorded):
    what_ifs = {
        "communication": "hidden-communication",
        "host-sync": "no-host-sync",
        "launch-bound": "graph-model",
        "loader-workers": "no-loader-wait",
        "mixed-precision": "mixed-precision",
        "pin-memory": "pinned-copies",
    }
    seen = set()
    for name, (_, analysis) in recorded.items():
        for finding in analysis.report.findings:
            if finding.speedup is not None and finding.params.get("cure") != "compress":
                replayed = analysis.report.device.what_if[what_ifs[finding.id]]
                assert finding.speedup.value == pytest.approx(replayed.value, rel=0.01), name
                assert finding.speedup.high <= replayed.high + 1e-9, name
                seen.add(finding.id)
    assert len(seen) >= 4


def test_the_critical_path_is_drawn_and_the_best_change_is_named(recorded):
    run, analysis = recorded["v100_resnet50_workers0.json.gz"]
    figure = re.search(r'(?s)<figure id="critical-path">.*?</figure>', html.render(analysis))[0]
    strokes = re.findall(r'width="([\d.]+)%"[^>]*><title>(.*?)</title>', figure)
    assert sum(float(width) for width, _ in strokes) == pytest.approx(100)
    assert (strokes[0][1], strokes[-1][1]) == ("loading on the host", "kernels on stream 1")
    summary = io.StringIO()
    terminal.print_summary(analysis.report, run, summary)
    assert "1.26x as fast if batches were ready" in " ".join(summary.getvalue().split())


def test_no_share_is_over_the_whole(recorded):
    for name, (run, analysis) in recorded.items():
        summary = io.StringIO()
        terminal.print_summary(analysis.report, run, summary)
        page = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", html.render(analysis))
        for text in (summary.getvalue(), page):
            assert max(map(float, re.findall(r"(\d+(?:\.\d+)?)%", text))) <= 100, name


def test_a_run_that_a_released_version_imported_opens_with_the_devices_times(tmp_path):
    report = load_report(shutil.copytree(FORMAT_1, tmp_path / "run"))
    window = report.window
    assert (report.iterations, window.start, window.stop, report.warnings) == (5, 1, 5, [])
    assert (window.seconds, report.whole_run.seconds) == pytest.approx((0.08, 0.1))
    parts = {"forward": 0.024, "backward": 0.048, "optimizer": 0.008}
    assert window.phases["compute"].parts == pytest.approx(parts, abs=1e-6)
    assert window.phases["data"].seconds == pytest.approx(0, abs=1e-6)  # Hidden, but measured.
    assert "take 90% of the run" in report.findings[0].evidence


def test_a_starved_gpu_is_advised_workers(recorded):
    before, after = (recorded[f"v100_resnet50_workers{n}.json.gz"][1].report for n in "04")
    first = before.findings[0]
    assert first.id == "loader-workers"
    assert first.speedup.low <= 1.26 <= first.speedup.high
    assert first.speedup.high <= before.window.seconds / before.device.busy_seconds
    assert "loader-workers" not in [finding.id for finding in after.findings]


def test_a_folder_of_ranks_makes_one_run(shared, tmp_path):
    words = ["import", str(shared / "traces/v100_dlrm_8ranks"), "-o", str(tmp_path / "run")]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert [rank.rank for rank in load_report(tmp_path / "run").ranks] == list(range(8))
    assert (tmp_path / "run/report.html").exists()


def test_a_trace_with_no_steps_and_no_device(tmp_path):
    event = {
        "ph": "X",
        "cat": "cpu_op",
        "name": "aten::mm",
        "pid": 1,
        "tid": 1,
        "ts": 5,
        "dur": 2000,
    }
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": [event]}))
    report = imported(tmp_path / "t.json", tmp_path / "run")
    assert (report.iterations, report.window.seconds, report.device) == (1, 0.002, None)
    assert [each.id for each in report.warnings] == ["inferred-steps", "no-loader"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(gzip.compress(b'{"traceEvents": [{"ph": "X"}]}')[:-12], "cut"), (b'{"a": 1}', "traceEvents")],
)
def test_a_bad_trace_names_the_cause_and_leaves_no_run(tmp_path, content, cause):
    (tmp_path / "t.json").write_bytes(content)
    result = trainprof("import", tmp_path / "t.json", "-o", tmp_path / "run")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
    assert not (tmp_path / "run").exists()
