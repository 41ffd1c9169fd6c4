"""Each GPU finding on a trace that plants its cause, and on a near miss."""

import json
from pathlib import Path

import pytest
from fake_trainer import FakeTrainer, start_launch

from trainprof.profiler import load_report
from trainprof.profiler.inside import protocol
from trainprof.profiler.launch.importing import import_traces
from trainprof.profiler.store.folder import OPERATORS_SUFFIX, create_run

HALF, FULL = "ampere_fp16_s16816gemm", "volta_sgemm_128x64_nn"


class Recording:
    """A host and a GPU with one queue. Times are in microseconds."""

    def __init__(self):
        self.events, self.host, self.free = [], 0, 0

    def add(self, category, name, start, length, **args):
        thread = 7 if category in ("kernel", "gpu_memcpy") else 1
        event = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length}
        self.events.append({**event, "pid": thread, "tid": thread, "args": args})

    def launch(self, length, name=HALF, host=10, copies=False):
        operator, call = (
            ("aten::to", "cudaMemcpyAsync") if copies else ("aten::mm", "cudaLaunchKernel")
        )
        number, start = len(self.events), max(self.free, self.host + host)
        self.add("cpu_op", operator, self.host, host)
        self.add("cuda_runtime", call, self.host, host, correlation=number)
        self.add("gpu_memcpy" if copies else "kernel", name, start, length, correlation=number)
        self.host, self.free = self.host + host, start + length

    def copy(self, length, memory, host=10):
        self.launch(length, f"Memcpy HtoD ({memory} -> Device)", host, copies=True)
        if memory == "Pageable":  # The host stays in such a copy until it is done.
            operator = self.events[-3]
            operator["dur"] = self.free - operator["ts"]
            self.add("cuda_runtime", "cudaStreamSynchronize", self.host, self.free - self.host)
            self.host = self.free

    def fetch(self, length, kind="MultiProcessing"):
        name = f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"
        self.add("user_annotation", name, self.host, length)
        self.host += length

    def item(self):
        wait = max(1, self.free - self.host)
        self.add("cpu_op", "aten::item", self.host, wait)
        self.add("cuda_runtime", "cudaStreamSynchronize", self.host, wait)
        self.host += wait


def healthy(gpu):
    gpu.copy(100, "Pinned")
    gpu.launch(10_000)
    gpu.item()  # It waits long, but for real work.


def syncing(gpu):
    for _ in range(4):
        gpu.launch(2_000, host=600)
        gpu.item()


def pageable(gpu):
    gpu.copy(3_000, "Pageable")
    gpu.launch(10_000)
    gpu.item()


def piecemeal(gpu):
    for _ in range(64):
        gpu.copy(5, "Pinned", host=50)
    gpu.launch(20_000)
    gpu.item()


def full_precision(gpu):
    gpu.launch(10_000, FULL)
    gpu.item()


def tiny_kernels(gpu):
    for _ in range(200):
        gpu.launch(4, host=20)


def tiny_kernels_behind_a_long_one(gpu):
    gpu.launch(10_000)
    tiny_kernels(gpu)
    gpu.item()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (healthy, []),
        (tiny_kernels_behind_a_long_one, []),
        (syncing, ["host-sync"]),
        (pageable, ["pin-memory"]),
        (piecemeal, ["host-sync", "pin-memory"]),
        (full_precision, ["mixed-precision"]),
        (tiny_kernels, ["launch-bound"]),
    ],
)
def test_a_trace_gets_just_the_finding_that_it_plants(tmp_path, step, expected):
    report = import_steps(tmp_path, step)
    assert [finding.id for finding in report.findings] == expected
    ceiling = report.window.seconds / report.device.busy_seconds
    gains = [each.speedup for each in report.findings if each.speedup and each.id != "pin-memory"]
    assert all(gain.high <= ceiling + 1e-9 for gain in gains)


def import_steps(tmp_path, step):
    gpu = Recording()
    for number in range(4):
        start = gpu.host
        step(gpu)
        gpu.add("user_annotation", f"ProfilerStep#{number}", start, gpu.host - start)
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": gpu.events}))
    create_run(tmp_path / "run")
    import_traces([tmp_path / "t.json"], tmp_path / "run")
    return load_report(tmp_path / "run")


def test_a_plan_replays_its_fixes_together(tmp_path):
    """A step is 4 ms of the host's and then 4.8 ms of the GPU's. Either fix hides the host's."""

    def step(gpu):
        tiny_kernels(gpu)
        gpu.launch(4_800)
        gpu.item()

    report = import_steps(tmp_path, step)
    gains = {each.id: each.speedup.value for each in report.findings}
    assert gains == pytest.approx({"host-sync": 8.8 / 5.6, "launch-bound": 8.8 / 5.6}, rel=0.03)
    assert report.plan.speedup.value == pytest.approx(8.8 / 5.6, rel=0.03)


@pytest.mark.parametrize(("kind", "gain"), [("SingleProcess", 8 / 4.8), ("MultiProcessing", 1)])
def test_a_faster_step_gains_nothing_where_workers_set_the_pace(tmp_path, kind, gain):
    def step(gpu):
        gpu.fetch(4_000, kind)
        tiny_kernels(gpu)
        gpu.item()

    what_if = import_steps(tmp_path, step).device.what_if
    assert what_if["graph-step"].value == pytest.approx(gain, rel=0.03)


def record_live(run, untraced_ms, wait_ms):
    """Iterations 9 and 10 are traced: each takes the host 4 ms, and waits for no batch."""
    trainer, gpu = FakeTrainer(start_launch(run)), Recording()
    trainer.journal.note("fact", name="devices", value=["cuda:0"])
    for _ in range(8):
        trainer.fetch(wait_ms)
        trainer.backward(untraced_ms)
        trainer.step(0)
    anchor_ns = trainer.now_ns
    trainer.journal.note("trace-start", first=9)
    gpu.add("user_annotation", protocol.ANCHOR, 0, 0)
    for _ in range(2):
        trainer.fetch(0.01)
        trainer.backward(4)
        trainer.step(0)
        gpu.fetch(10)
        tiny_kernels(gpu)
    trainer.journal.note("trace-end", last=10, anchor_ns=anchor_ns, end_ns=trainer.now_ns)
    Path(trainer.journal.stem + OPERATORS_SUFFIX).write_text(
        json.dumps({"traceEvents": gpu.events})
    )
    return trainer.report()


@pytest.mark.parametrize("untraced_ms", [2, 4])
def test_what_tracing_adds_to_the_host_is_not_promised(tmp_path, untraced_ms):
    report = record_live(tmp_path, untraced_ms, wait_ms=0.01)
    gain = report.device.what_if["graph-step"]
    assert gain.value == pytest.approx(untraced_ms / 0.8, rel=0.05)  # The kernels take 0.8 ms.
    assert gain.low < 0.9 * gain.value


def test_traced_steps_that_are_unlike_the_others_predict_nothing(tmp_path):
    what_if = record_live(tmp_path, untraced_ms=0.5, wait_ms=0.01).device.what_if
    assert set(what_if.values()) == {None}


def test_a_wait_for_workers_that_the_traced_steps_were_spared_still_counts(tmp_path):
    what_if = record_live(tmp_path, untraced_ms=4, wait_ms=6).device.what_if
    assert what_if["no-loader-wait"].value == pytest.approx(10 / 4, rel=0.02)
    assert what_if["graph-step"].value == pytest.approx(1)


@pytest.mark.parametrize(("model", "expected"), [("DataParallel", ["data-parallel"]), ("Net", [])])
def test_data_parallel(tmp_path, model, expected):
    trainer = FakeTrainer(start_launch(tmp_path))
    trainer.journal.note("fact", name="devices", value=["cuda:0"])
    for _ in range(10):
        trainer.call(protocol.FORWARD, 30, name=model)
        trainer.backward(60)
        trainer.step(1)
    assert [finding.id for finding in trainer.report().findings] == expected


@pytest.mark.xdist_group("patched")
def test_a_gpu_that_the_driver_lists_and_the_model_ignores(tmp_path, workshop):
    driver = tmp_path / "bin" / "nvidia-smi"
    driver.parent.mkdir()
    driver.write_text("#!/bin/sh\necho 'Mock GPU'\n")
    driver.chmod(0o755)
    env = {"PATH": f"{driver.parent}:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": None}
    found = workshop.review(["convnet.py"], env=env).found
    assert "Mock GPU" in {each.fix.id: each.finding.evidence for each in found}["unused-gpu"]
