import os
import socket
import subprocess
import sys
from dataclasses import astuple

import pytest
import torch

from trainprof.trainer import train

pytestmark = pytest.mark.xdist_group("two-ranks")

# It trains from Python in a process group of its own, and then runs the command, which makes one.
SCRIPT = """
import os, runpy, sys
import torch.distributed
from trainprof.trainer import TrainConfig, train

class StopFromSecondRank:
    def on_iteration_end(self, progress):
        return rank == 1 and progress.iteration == 2

rank, photos = int(os.environ["RANK"]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
options = dict(model="mobilenet_v3_small", size=32, batch_size=4, iterations=4, device="cpu")
train(TrainConfig(photos, output="whole", **options))
train(TrainConfig(photos, output="halves", **options), [StopFromSecondRank()])
assert len(train(TrainConfig(photos, resume="halves", **options)).history) == 4
torch.distributed.destroy_process_group()
runpy.run_module("trainprof.cli", run_name="__main__")
"""


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory, photos, resnet_weights):
    """The folder that they worked in, and what they printed."""
    folder = tmp_path_factory.mktemp("two-ranks")
    (folder / "script.py").write_text(SCRIPT)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *[sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"],
        *["--master-addr=127.0.0.1", f"--master-port={port}", "script.py"],
        *["train", photos, "--weights", resnet_weights, "--freeze"],
        *["--size=32", "--batch-size=2", "--accumulate=2", "--iterations=3", "--lr=0.001"],
        *["--device=cpu", "--normalize=data", "--output=out"],
    ]
    env = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_only_one_rank_prints(two_ranks):
    _, stdout = two_ranks
    assert (stdout.count("Iteration"), stdout.count("Trained 3 iterations")) == (4, 1)


def test_two_ranks_equal_one_process_with_their_joint_batch(two_ranks, configure, resnet_weights):
    folder, _ = two_ranks
    options = {"model": "resnet18", "weights": resnet_weights, "freeze": True, "normalize": "data"}
    alone = train(configure(batch_size=8, checkpoint=False, **options))
    stored = torch.load(folder / "out/checkpoint.pt")
    torch.testing.assert_close(stored["model"], alone.model.state_dict())
    assert stored["history"][-1][3:7] == pytest.approx(astuple(alone.history[-1])[3:7], rel=1e-4)


def test_one_rank_stops_all_and_they_resume_exactly(two_ranks):
    folder, _ = two_ranks
    whole, halves = (torch.load(folder / name / "checkpoint.pt") for name in ("whole", "halves"))
    torch.testing.assert_close(halves["model"], whole["model"], rtol=0, atol=0)
