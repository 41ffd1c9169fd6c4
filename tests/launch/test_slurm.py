"""Tasks under srun, told by Slurm's environment variables, and the signals that Slurm sends."""

import os
import signal
import sys

import pytest
from helpers import Launch, profile_command

from trainprof.profiler import ProfilerError
from trainprof.profiler.launch.jobs import find_job, name_shared_folder
from trainprof.profiler.launch.resources.machine import describe_launch
from trainprof.profiler.store.folder import create_launch, create_run, write_json

# It has no optimizer, which would take seconds to import torch's compiler.
TRAINER = """
import torch
model = torch.nn.Linear(4, 1)
for _ in range(10):
    model(torch.ones(4)).backward()
    model.bias.data -= model.bias.grad
    model.zero_grad()
"""
LISTENER = """
import pathlib, signal, time
def note(number, _):
    with open("heard", "a") as file:
        print(signal.Signals(number).name, file=file)
for number in (signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, note)
pathlib.Path("heard").touch()
while not pathlib.Path("enough").exists():
    time.sleep(0.01)
"""


def slurm(task, restarts=0, job=77):
    names = ("JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID", "RESTART_COUNT")
    values = (job, 0, 2, task, restarts)
    return {f"SLURM_{name}": str(value) for name, value in zip(names, values, strict=True)}


def join(run, variables, has_ended=True):
    launch = describe_launch([])
    launch.job = find_job(["python"], variables)
    launch.machine.host = f"node{variables['SLURM_PROCID']}"
    create_run(run, job=launch.job)
    folder = create_launch(run, launch)
    launch.ended_ns = 1 if has_ended else None
    write_json(folder / "launch.json", launch)
    return launch.repeat


def test_sibling_tasks_make_one_report(tmp_path):
    command = ["--", sys.executable, "-c", TRAINER]
    with Launch(tmp_path, command, env=slurm(0)) as first:
        second = profile_command(tmp_path, command, env=slurm(1))
        assert first.finish().exit_code == 0
    assert [(each["rank"], each["iterations"]) for each in second.report["ranks"]] == [
        (0, 10),
        (1, 10),
    ]


def test_a_requeued_job_is_a_further_run_in_the_folder(tmp_path):
    assert [join(tmp_path, slurm(task), has_ended=False) for task in (0, 1)] == [1, 1]
    assert [join(tmp_path, slurm(task, restarts=1)) for task in (1, 0)] == [2, 2]


@pytest.mark.parametrize("intruder", [slurm(0), slurm(1, job=78)])
def test_another_command_may_not_use_the_folder(tmp_path, intruder):
    join(tmp_path, slurm(0))
    with pytest.raises(ProfilerError, match="already in use"):
        join(tmp_path, intruder)


def test_tasks_agree_on_a_folder_where_none_is_given():
    assert name_shared_folder(slurm(0)) == name_shared_folder(slurm(1)) == "slurm-77.0"
    assert name_shared_folder({"SLURM_JOB_ID": "77"}) is None


def test_each_signal_reaches_the_script_once(tmp_path):
    heard = tmp_path / "heard"
    with Launch(tmp_path, ["--", sys.executable, "-c", LISTENER]) as launch:
        launch.wait_until(heard.exists)
        os.killpg(launch.process.pid, signal.SIGUSR1)
        launch.wait_until(lambda: "SIGUSR1" in heard.read_text())
        launch.process.send_signal(signal.SIGUSR2)
        launch.wait_until(lambda: "SIGUSR2" in heard.read_text())
        (tmp_path / "enough").touch()
        launch.finish()
    assert heard.read_text().split() == ["SIGUSR1", "SIGUSR2"]
