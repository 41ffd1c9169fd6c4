"""Traces recorded on real GPUs, against figures that were worked out independently."""

import json

import pytest
from traces.kineto import break_down_steps

from trainprof.profiler import traces

pytestmark = pytest.mark.xdist_group("recorded_traces")


@pytest.fixture(scope="module")
def recorded(shared, recorded_traces):
    expected = json.loads((shared / "traces/expected.json").read_text())
    assert set(expected) == {name for name in recorded_traces if not name.startswith("pairs/")}
    return {name: (recorded_traces[name], row) for name, row in expected.items()}


def test_host_and_device_times(recorded):
    for name, (trace, expected) in recorded.items():
        timeline, device = traces.split_steps(trace), traces.measure_device(trace)
        found = {
            "iterations": len(timeline.steps),
            "host_step_ms": 1e3 * sum(s.end - s.start for s in timeline.spans),
            "host_loader_ms": 1e3 * sum(s[1] - s[0] for s in timeline.spans if s.phase == "data"),
            "device_busy_ms": 1e3 * device.busy_seconds,
            "device_span_ms": 1e3 * device.span_seconds,
        }
        assert found == pytest.approx({key: expected[key] for key in found}, rel=1e-3), name


@pytest.mark.parametrize("workers", [0, 4])
def test_the_published_mean_step(recorded, workers):
    trace, expected = recorded[f"v100_resnet50_workers{workers}.json.gz"]
    breakdown = break_down_steps(trace, traces.split_steps(trace))
    for key, published_us in expected["published_mean_step_us"].items():
        assert getattr(breakdown, f"{key}_seconds") * 1e6 == pytest.approx(published_us, abs=1), key


def test_idle_time_is_given_out_in_full(recorded):
    for name, (trace, _) in recorded.items():
        idle = traces.attribute_idle(trace, traces.split_steps(trace).spans)
        assert sum(idle.seconds_by_phase.values()) == pytest.approx(idle.idle_seconds), name


def test_the_exposed_wait_is_near_the_published_loader_time(recorded):
    trace, expected = recorded["v100_resnet50_workers0.json.gz"]
    idle = traces.attribute_idle(trace, traces.split_steps(trace).spans)
    published = expected["published_mean_step_us"]["dataloader"] * expected["iterations"] / 1e6
    exposed = idle.seconds_by_phase["data"]
    assert exposed == pytest.approx(published, rel=0.01)
    total = idle.hidden_loader_seconds + exposed
    assert total == pytest.approx(expected["host_loader_ms"] / 1e3)


@pytest.mark.parametrize(
    ("name", "rank", "world_size", "device", "precision"),
    [
        ("a100_nccl_rank3", 3, 8, "NVIDIA A100-PG509-200", "tf32"),
        ("h100_bert_forward", None, None, "NVIDIA H100 80GB HBM3", "half"),
        ("mi250_toy", None, None, "AMD Radeon Graphics", "fp32"),
        ("v100_resnet50_workers0", None, None, "Tesla V100-DGXS-32GB", "fp32"),
        ("v100_dlrm_8ranks/rank5", 5, 8, "Tesla V100-SXM2-32GB", "fp32"),
    ],
)
def test_what_each_trace_says_of_its_job(recorded, name, rank, world_size, device, precision):
    trace, _ = recorded[f"{name}.json.gz"]
    assert (trace.rank, trace.world_size, trace.device_name) == (rank, world_size, device)
    found = traces.measure_precision(trace)
    formats = ["fp32", "tf32", "half"]
    assert max(formats, key=lambda each: getattr(found, f"{each}_seconds")) == precision
