"""Real torchrun and gloo on loopback, and generated records for what two cores cannot run."""

import shutil
import socket
import sys

import pytest
from fake_trainer import FakeTrainer, start_launch
from helpers import QUICK, SCRIPTS, Launch, list_warnings, load_report, profile_command, trainprof

from trainprof.profiler.inside import protocol


def torchrun(port, *options, script=()):
    meeting = ("--master-addr", "127.0.0.1", "--master-port", port)
    launcher = (sys.executable, "-m", "torch.distributed.run")
    return ["--", *launcher, *meeting, *options, SCRIPTS / "ranks.py", *script]


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def check_straggler(report):
    waiting, slow = report["ranks"]
    assert (waiting["rank"], slow["rank"]) == (0, 1)
    assert slow["window"]["phases"]["data"]["seconds"] > 0.15 * slow["window"]["iterations"]
    assert waiting["communication_seconds"] > slow["communication_seconds"]
    finding = next(each for each in report["findings"] if each["id"] == "straggler")
    assert (finding["params"]["rank"], finding["params"]["phase"]) == (1, "data")


def test_two_nodes_share_a_folder_and_stop_together(tmp_path, port):
    first, second = (
        torchrun(port, "--nnodes", 2, "--node-rank", node, "--nproc-per-node", 1) for node in (0, 1)
    )
    options = ("--window", "2:8", "--stop")
    with Launch(tmp_path, first, options) as one, Launch(tmp_path, second, options) as other:
        runs = [one.finish(), other.finish()]
    assert [(run.exit_code, run.stdout, run.strays) for run in runs] == [(0, "", [])] * 2
    report = runs[0].report
    assert report["complete"]
    assert [rank["iterations"] for rank in report["ranks"]] == [14, 14]
    check_straggler(report)

    # Had the nodes no folder in common, each would have held one of these launches.
    for node, launch in enumerate(sorted((runs[0].folder / "launches").iterdir())):
        shutil.copytree(launch, tmp_path / f"copies/node{node}/launches" / launch.name)
        shutil.copy(runs[0].folder / "run.json", tmp_path / f"copies/node{node}")
    assert "missing-ranks" in list_warnings(load_report(tmp_path / "copies/node0"))
    assert load_report(tmp_path / "copies")["ranks"] == report["ranks"]


def test_fsdp_and_a_rank_that_dies(tmp_path, port):
    command = torchrun(port, "--nproc-per-node", 2, script=("--fsdp", "--die-at", 14))
    run = profile_command(tmp_path, command, QUICK, exit_code=1)
    assert not run.report["complete"]
    assert run.report["window"]["iterations"] == 6
    assert run.strays == []
    check_straggler(run.report)


def record_ranks(run, size, slow_ms):
    folder = start_launch(run)
    for rank in range(size):
        trainer = FakeTrainer(folder, pid=rank, rank=rank, world_size=size)
        delay_ms = slow_ms if rank == size - 3 else 0
        for _ in range(10):
            trainer.fetch(10)
            trainer.forward(10 + delay_ms)
            with trainer.inside(protocol.BACKWARD):
                trainer.spend(20)
                trainer.call(protocol.COMMUNICATION, 9 + slow_ms - delay_ms)
            trainer.step(1)
        trainer.close()


def test_256_ranks_make_a_usable_report(tmp_path):
    record_ranks(tmp_path, 256, slow_ms=25)
    summary = trainprof("report", tmp_path).stdout
    assert len(summary.splitlines()) < 70
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    report = load_report(tmp_path)
    waits = [rank["communication_seconds"] for rank in report["ranks"]]
    assert waits == pytest.approx([6 * (0.009 if rank == 253 else 0.034) for rank in range(256)])
    finding = report["findings"][0]
    assert (finding["id"], finding["params"]) == ("straggler", {"rank": 253, "phase": "compute"})
    assert finding["speedup"]["value"] == pytest.approx(75 / 50)


def test_even_ranks_have_no_straggler(tmp_path):
    record_ranks(tmp_path, 4, slow_ms=1)
    assert "straggler" not in [each["id"] for each in load_report(tmp_path)["findings"]]
