"""However the nodes of a job are started, they share one run folder."""

import pytest

from trainprof.profiler import ProfilerError
from trainprof.profiler.launch.jobs import find_job
from trainprof.profiler.launch.resources.machine import describe_launch
from trainprof.profiler.store.folder import create_launch, create_run

# The variables and the command of node number {n}.
NODES = [
    ("", "torchrun --nnodes 2 --node-rank {n} train.py"),
    ("", "torchrun --nnode=2 --node_rank={n} train.py --nnode 1"),
    ("PET_NNODES=2 PET_NODE_RANK={n} PET_MASTER_PORT=29400", "torchrun train.py"),
    ("PET_NNODES=1:4 PET_RDZV_ID=job", "torchrun --node-rank {n} train.py"),
    ("", "env PET_NNODES=2 PET_NODE_RANK={n} torchrun train.py"),
    ("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK={n}", "python train.py"),
    ("PMI_SIZE=2 PMI_RANK={n}", "python train.py"),
    ("PMIX_NAMESPACE=job PMIX_RANK={n}", "python train.py"),
    ("SLURM_JOB_ID=7 SLURM_PROCID=0 OMPI_COMM_WORLD_RANK={n}", "python train.py"),
    ("", "deepspeed --num_nodes 2 --node_rank {n} train.py"),
    ("", "deepspeed --hostfile hosts --no_ssh --node_rank={n} train.py"),
    ("NODE_RANK={n}", "python train.py fit --trainer.num_nodes=2"),
    ("", "accelerate launch --multi_gpu --config_file {n}.yaml train.py"),
    ("", "accelerate launch --config_file job.json --machine_rank {n} train.py"),
    ("HF_HOME=.", "python -m accelerate.commands.launch --machine_rank {n} train.py"),
]


@pytest.fixture(autouse=True)
def configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "accelerate").mkdir()
    for name, rank in (("0", 0), ("1", 1), ("accelerate/default_config", 0)):
        text = f"machine_rank: {rank}\nnum_machines: 2\n# num_machines: 1\n"
        (tmp_path / f"{name}.yaml").write_text(text)
    (tmp_path / "job.json").write_text('{"num_machines": 2, "machine_rank": 0}')


def join(run, variables, command, n):
    """Run to its end, so that only a different member of the same job may follow."""
    launch = describe_launch([])
    pairs = (each.split("=") for each in variables.format(n=n).split())
    launch.job = find_job(command.format(n=n).split(), dict(pairs))
    launch.machine.host, launch.ended_ns = f"node{n}", 1
    create_run(run, job=launch.job)
    create_launch(run, launch)
    return launch.repeat


@pytest.mark.parametrize(("variables", "command"), NODES)
def test_each_node_joins_the_run_once(tmp_path, variables, command):
    assert [join(tmp_path / "run", variables, command, n) for n in (0, 1)] == [1, 1]
    with pytest.raises(ProfilerError, match="already in use"):
        join(tmp_path / "run", variables, command, 1)


@pytest.mark.parametrize(
    ("variables", "command"),
    [
        ({"PET_NNODES": "2"}, "torchrun --nnodes 1 train.py"),
        ({"OMPI_COMM_WORLD_SIZE": "1", "OMPI_COMM_WORLD_RANK": "0"}, "python train.py"),
        ({}, "accelerate launch --config_file 0.yaml --num_machines 1 train.py"),
        ({}, "accelerate launch --config_file absent.yaml train.py"),
        ({}, "python train.py --config_file 0.yaml"),
        ({}, "python train_gnn.py --num_nodes 500"),
    ],
)
def test_a_single_node_is_no_job(variables, command):
    assert find_job(command.split(), variables) is None
