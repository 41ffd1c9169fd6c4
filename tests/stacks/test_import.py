import gzip
import json

import pytest
from helpers import trainprof

from trainprof.profiler import compare, load_report
from trainprof.profiler.importing import find_traces, import_traces
from trainprof.profiler.store.folder import create_run


def imported(path, run):
    create_run(run)
    import_traces(find_traces([path]), run)
    return load_report(run)


def test_every_recorded_trace_gives_its_expected_figures(shared, tmp_path):
    expectations = json.loads((shared / "traces/expected.json").read_text())
    for number, (name, expected) in enumerate(expectations.items()):
        report = imported(shared / "traces" / name, tmp_path / str(number))
        seen = {
            "host_step_ms": report.window.seconds,
            "host_loader_ms": report.window.phases["data"].seconds or 0,
            "device_busy_ms": report.device.busy_seconds,
            "device_span_ms": report.device.span_seconds,
        }
        assert report.iterations == expected["iterations"], name
        assert seen == pytest.approx({key: expected[key] / 1e3 for key in seen}, rel=0.01), name
        assert (report.origin, report.complete, report.setup_seconds) == ("trace", True, None)


def test_a_starved_gpu_is_advised_workers_and_the_cure_is_credited(shared, tmp_path):
    before, after = (
        imported(shared / f"traces/v100_resnet50_workers{n}.json.gz", tmp_path / n) for n in "04"
    )
    first = before.findings[0]
    assert first.id == "loader-workers"
    assert first.speedup.low <= 1.26 <= first.speedup.high
    assert first.speedup.high <= before.window.seconds / before.device.busy_seconds
    assert "loader-workers" not in [finding.id for finding in after.findings]
    phases = compare(tmp_path / "0", tmp_path / "4").phases
    assert (
        max(phases, key=lambda n: (phases[n].before_ms or 0) - (phases[n].after_ms or 0)) == "data"
    )


def test_a_folder_of_ranks_makes_one_run(shared, tmp_path):
    result = trainprof("import", shared / "traces/v100_dlrm_8ranks", "-o", tmp_path / "run")
    assert result.returncode == 0, result.stderr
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
