"""`run --preview` as a user runs it."""

import sys

from helpers import QUICK, profile_command, python, trainprof

RANKS = """
import torch, torch.distributed as dist
def train(rank):
    dist.init_process_group("gloo", "file:///dev/shm/" + name, rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer, step = torch.optim.SGD(model.parameters(), 0.01), 0
    for epoch in range(2):
        for batch in torch.utils.data.DataLoader(torch.ones(6000, 2)):
            model(batch).sum().backward()
            optimizer.step()
            step += 1
            if rank == 0 and step % 2000 == 0:
                torch.save(model.state_dict(), "last.pt")
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(torch.ones(5000, 2)):
                dist.all_reduce(model(batch))
import os, torch._dynamo
name, os.environ["GLOO_SOCKET_IFNAME"] = f"ranks-{os.getpid()}", "lo"
torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def test_a_script_that_minds_the_cuts_is_rehearsed_again_and_not_accused(tmp_path):
    (tmp_path / "last.pt").write_text("three days of training")
    options = [*QUICK, "--preview", "--budget", "20s"]
    run = profile_command(tmp_path, python("late_trouble.py", "minds-cuts", 2000), options)
    forecast = run.report["forecast"]

    assert sorted(path.name for path in tmp_path.iterdir()) == ["last.pt", "run"]
    assert (tmp_path / "last.pt").read_text() == "three days of training"
    assert not list(run.folder.glob(".scratch*"))
    assert not run.strays
    assert "Starting again" in run.stderr
    assert run.report["rehearsal"] == {"reached_end": True, "not_seen": [], "failure": None}
    # Its output is its own, and nothing has seeded its generators.
    first, second = run.stdout.splitlines()
    assert (first.startswith("drew"), first != second) == (True, True)
    assert (forecast["epoch_iterations"], forecast["total_iterations"]) == (2000, 10_000)
    assert forecast["phases"]["validation"]["seconds"]
    assert forecast["phases"]["checkpoint"]["share"]


def test_a_failure_late_in_the_job_is_found_and_confirmed(tmp_path):
    options = [*QUICK, "--preview", "--budget", "8s"]
    script = python("late_trouble.py", "fails", 10_000)
    run = profile_command(tmp_path, script, options, exit_code=1)
    failure = run.report["rehearsal"]["failure"]

    assert (failure["epoch"], failure["where"].endswith("late_trouble.py:28")) == (4, True)
    assert failure["message"].startswith("RuntimeError")
    assert "Your job will fail in epoch 4, after about" in " ".join(run.stderr.split())


def test_ranks_skip_alike_and_a_wrapper_ends_with_its_training(tmp_path):
    (tmp_path / "train.py").write_text(RANKS)
    line = f"{sys.executable} train.py; sync"
    report = profile_command(tmp_path, ["--", "sh", "-c", line], [*QUICK, "--preview"]).report

    assert report["rehearsal"]["reached_end"]
    assert report["rehearsal"]["not_seen"] == [
        "what the command does after training, starting with sync"
    ]
    assert report["forecast"]["total_iterations"] == 12_000
    assert report["occasions"]["checkpoint"]["times"] == 6
    first, second = (each["iterations"] for each in report["ranks"])
    assert first == second < 4000


def test_a_preview_that_can_record_no_more_ends_and_leaves_a_readable_run(tmp_path):
    options = ["--preview", "--no-trace", "--window", "2:30"]
    run = profile_command(tmp_path, python("full_disk.py"), options, exit_code=1)

    assert "The run ends here" in run.stderr
    assert "trained for" not in run.stdout
    assert (run.report["complete"], run.report["forecast"]) == (False, None)


def test_writable_needs_a_preview(tmp_path):
    result = trainprof("run", "--writable", tmp_path, "train.py")

    assert (result.returncode, "are for --preview and --stop" in result.stderr) == (2, True)
