import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import LOOPS, list_warnings, load_report, trainprof

from trainprof.profiler.analysis.estimate import estimate_phase
from trainprof.profiler.launch.samplers.py_spy import find_remedy
from trainprof.profiler.launch.samplers.sampling import Sampling, SamplingRate

JOB = """
import torch
from common import evaluate, make_loader, make_model
model = make_model()
held_out = make_loader(2)
for step, (x, y) in enumerate(make_loader(10**5, takes=16, num_workers=1)):
    torch.nn.functional.cross_entropy(model(x), y).backward()
    evaluate(model, held_out)
    if step == 0:
        print(flush=True)
"""

# What py-spy 0.4 prints when it may not read a process.
REFUSED = """#!/bin/sh
case "$*" in
*--subprocesses*) echo "Error: No python processes found in process 1 or any of its subprocesses";;
*) echo "Permission Denied: Try running again with elevated permissions";;
esac >&2
exit 1
"""


@pytest.fixture
def refused(tmp_path, monkeypatch):
    (program := tmp_path / "py-spy").write_text(REFUSED)
    program.chmod(0o755)
    monkeypatch.setenv("TRAINPROF_PY_SPY", str(program))


def test_a_running_job_is_estimated_and_left_running(tmp_path):
    with subprocess.Popen([sys.executable, "-c", JOB], cwd=LOOPS, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            result = trainprof("attach", job.pid, "--seconds", 3, "-o", tmp_path / "run")
            assert job.poll() is None
        finally:
            job.terminate()
    assert result.returncode == 0, result.stderr
    assert "estimate" in result.stdout
    report = load_report(tmp_path / "run")
    assert (report["origin"], list_warnings(report)) == ("attach", ["estimate"])
    assert all(report["window"]["phases"][name]["share"] for name in ("compute", "validation"))
    profiles = json.loads((tmp_path / "run/profile.speedscope.json").read_text())["profiles"]
    assert "data worker 0" in [profile["name"] for profile in profiles]


def test_a_process_that_is_not_python_is_refused(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        result = trainprof("attach", job.pid, "--seconds", 0.5, "-o", tmp_path / "run")
    assert result.returncode == 1
    assert "Python process" in result.stderr
    assert not (tmp_path / "run").exists()
    assert "No process" in trainprof("attach", job.pid, "-o", tmp_path / "run").stderr


@pytest.mark.usefixtures("refused")
def test_attach_names_a_missing_permission(tmp_path):
    result = trainprof("attach", os.getpid(), "-o", tmp_path / "run")
    assert result.returncode == 1
    assert "sudo" in result.stderr


@pytest.mark.usefixtures("refused")
@pytest.mark.parametrize("has_setup", [False, True])
def test_a_window_that_is_refused_names_the_permission(tmp_path, has_setup):
    def await_py_spy():
        while not sampling.is_idle:
            sampling.poll()
            time.sleep(0.01)

    sampling = Sampling(tmp_path)
    if has_setup:
        sampling.start_setup(os.getpid())
        await_py_spy()
    sampling.start_loop(os.getpid(), "window", SamplingRate(100))
    if not has_setup:  # Otherwise the refusal is known as the window opens.
        await_py_spy()
    [warning] = sampling.warnings
    assert "sudo" in warning.message


@pytest.mark.parametrize(("python", "least"), [("3.13", "0.4.1"), ("3.14", "0.4.2")])
def test_a_new_python_is_told_the_py_spy_that_it_needs(tmp_path, python, least):
    program = shutil.copy(shutil.which("cat"), tmp_path / f"python{python}")
    with subprocess.Popen(["cat"], executable=program, stdin=subprocess.PIPE) as job:
        assert f"Python {python} needs py-spy {least}" in find_remedy("false", job.pid)


MODULE = "/torch/nn/modules/module.py:_call_impl"


@pytest.mark.parametrize(
    ("frames", "phase"),
    [
        (["a.py:train", "/torch/utils/data/dataloader.py:__next__", MODULE], "data"),
        (["a.py:train", "a.py:run_validation", MODULE], "validation"),
        (["a.py:evaluate", "/matplotlib/pyplot.py:plot"], "plotting"),
        (["a.py:interval", "a.py:value_loss", MODULE], "compute"),
        (["a.py:test", "/torch/autograd/__init__.py:backward"], "compute"),
        (["a.py:train", "/torch/serialization.py:_save"], "checkpoint"),
        (["a.py:train"], "other"),
    ],
)
def test_a_stack_tells_its_phase(frames, phase):
    stack = tuple((file, 1, name) for file, name in (frame.split(":") for frame in frames))
    assert estimate_phase(stack)[0] == phase
