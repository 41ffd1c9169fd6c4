"""Exposed communication and blocking calls, in real traces and on real gloo ranks."""

import gzip
import json
import sys

import pytest
from fixes.patching import SCRIPTS
from helpers import execute, list_warnings, load_report, trainprof

from trainprof.profiler.fixes.gpu import communication
from trainprof.profiler.launch.importing import import_traces
from trainprof.profiler.store.folder import create_run
from trainprof.profiler.traces import read_trace
from trainprof.profiler.traces.events import Kind

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def import_trace(file, tmp_path):
    create_run(tmp_path / "run")
    import_traces([file], tmp_path / "run")
    return load_report(tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "cure"), [("a100_prefetch_streams", "buckets"), ("mi300_ddp", "buckets")]
)
def test_a_real_step_has_its_length_and_its_exposed_communication(shared, tmp_path, name, cure):
    folder = shared / "faults" / "traces"
    expected = json.loads((folder / "expected.json").read_text())[f"{name}.json.gz"]
    del expected["source"]
    report = import_trace(folder / f"{name}.json.gz", tmp_path)
    window, device, first = report["window"], report["device"], report["findings"][0]
    step_ms = 1e3 * window["seconds"] / window["iterations"]
    exposed = window["phases"]["compute"]["parts"]["communication"] / window["seconds"]

    assert {
        "step_ms": step_ms,
        "device_busy_ms_per_step": step_ms * device["busy_seconds"] / device["span_seconds"],
        "exposed_communication_ms_per_step": step_ms * exposed,
    } == pytest.approx(expected, rel=0.03)
    assert (first["id"], first["params"]["cure"]) == ("communication", cure)
    assert not report["verdict"]["is_healthy"]


def test_a_call_that_blocks_is_the_cause_of_an_idle_device(shared, tmp_path):
    report = import_trace(shared / "faults" / "traces" / "mi300_no_pool.json.gz", tmp_path)

    assert report["findings"][0]["key"] == "blocking-calls:hipFree"
    assert "holds the host for 99% of the run" in report["findings"][0]["evidence"]
    assert "the device idles for 89%" in report["verdict"]["summary"]


def write_trace(path, runtime, work):
    def event(category, name, tid, start, length, **args):
        return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid} | {
            "ts": start,
            "dur": length,
            "args": args,
        }

    events = [
        event("cpu_op", "aten::mm", 1, 0, 20),
        event(runtime, "launch", 1, 5, 5, correlation=1),
        event(work, "gemm", 7, 12, 100, correlation=1),
        event("cpu_op", "symm_mem::one_shot_all_reduce", 1, 30, 20),
        event(runtime, "launch", 1, 35, 5, correlation=2),
        event(work, "one_shot", 7, 112, 50, correlation=2),
    ]
    path.write_bytes(gzip.compress(json.dumps(events).encode()))
    return path


@pytest.mark.parametrize(("backend", "work"), [("xpu", "kernel"), ("mtia", "mtia_ccp_events")])
def test_any_backend_is_read_and_a_collective_is_known_by_its_operator(tmp_path, backend, work):
    file = write_trace(tmp_path / "trace.gz", f"{backend}_runtime", work)
    report = import_trace(file, tmp_path)

    assert read_trace(file).device.kind.tolist() == [Kind.KERNEL, Kind.COMMUNICATION]
    assert report["device"]["busy_seconds"] == pytest.approx(150e-6)
    assert report["environment"]["devices"] == [backend]


def test_a_device_that_cannot_be_read_is_named(tmp_path):
    file = write_trace(tmp_path / "trace.gz", "npu_runtime", "ai_core")

    assert "unread-device" in list_warnings(import_trace(file, tmp_path))


@pytest.mark.parametrize(
    ("fault", "cure", "exchanges"),
    [("micro-batches", "no_sync", 3), ("unused", "find_unused_parameters", 1)],
)
def test_real_ranks_get_the_cure_that_fits(tmp_path, fault, cure, exchanges):
    job = sys.executable, SCRIPTS / "gloo_ranks.py", fault
    trainprof("run", "--window", "4:14", "-o", "run", "--", *job, cwd=tmp_path, env=LOOPBACK)
    [finding] = [x for x in load_report(tmp_path / "run")["findings"] if x["id"] == "communication"]

    assert finding["params"]["cure"] == cure
    assert finding["params"]["bytes"] == pytest.approx(exchanges * 4 * 1024 * 1025, rel=0.01)


def test_each_snippet_runs_on_real_ranks():
    snippets = [communication.NO_SYNC, communication.FIND_NO_UNUSED, communication.PREFETCH]
    snippets += [
        communication.BUCKETS.format(size=1),
        communication.COMPRESS.format(precision="fp16"),
    ]
    done = execute(sys.executable, SCRIPTS / "gloo_ranks.py", "", *snippets, env=LOOPBACK)

    assert done.returncode == 0, done.stderr
