import socket
import subprocess
import sys
from dataclasses import astuple

import pytest
import torch

from trainprof.trainer import train

SCRIPT = """
import os, sys
import torch.distributed
from trainprof.cli import main
from trainprof.trainer import TrainConfig, train

class StopFromSecondRank:
    def on_iteration_end(self, progress):
        return os.environ["RANK"] == "1" and progress.iteration == 2

torch.distributed.init_process_group("gloo")
options = dict(model="mobilenet_v3_small", size=32, batch_size=4, iterations=4, device="cpu")
train(TrainConfig(sys.argv[1], output="whole", **options))
train(TrainConfig(sys.argv[1], output="halves", **options), [StopFromSecondRank()])
assert len(train(TrainConfig(sys.argv[1], resume="halves", **options)).history) == 4
torch.distributed.destroy_process_group()
"""


@pytest.fixture
def torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")

    def run(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [*launcher, *address, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_two_ranks_equal_one_process_with_their_joint_batch(
    torchrun, configure, photos, resnet_weights
):
    stdout = torchrun(
        *("-m", "trainprof.cli", "train", photos, "--weights", resnet_weights, "--freeze"),
        *["--size=32", "--batch-size=2", "--accumulate=2", "--iterations=3", "--lr=0.001"],
        *["--device=cpu", "--normalize=data", "--output=out"],
    )
    assert (stdout.count("Iteration"), stdout.count("Trained 3 iterations")) == (1, 1)
    options = {"model": "resnet18", "weights": resnet_weights, "freeze": True, "normalize": "data"}
    alone = train(configure(batch_size=8, checkpoint=False, **options))
    stored = torch.load("out/checkpoint.pt")
    torch.testing.assert_close(stored["model"], alone.model.state_dict())
    assert stored["history"][-1][3:7] == pytest.approx(astuple(alone.history[-1])[3:7], rel=1e-4)


def test_one_rank_stops_all_and_they_resume_exactly(torchrun, photos, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert torchrun("script.py", photos).count("Iteration") == 3
    whole, halves = (torch.load(f"{name}/checkpoint.pt") for name in ("whole", "halves"))
    torch.testing.assert_close(halves["model"], whole["model"], rtol=0, atol=0)
