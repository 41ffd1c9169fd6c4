"""Each script checks what it sees. The tests check what the servers got."""

# ruff: noqa: F401, F811 (the fixtures are imported)

from importlib.util import find_spec
from pathlib import Path

import pytest
from guard.servers import hub_server, mlflow_server, s3_server, serve
from helpers import trainprof

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def run(guarded):
    def run(script, *servers, needs=(), **variables):
        for package in needs:
            if find_spec(package) is None:
                pytest.skip(f"needs {package}")
        for server in servers:
            server.requests.clear()
            variables |= server.variables
        result = guarded.run(SCRIPTS / script, env=variables)
        assert result.returncode == 0, (result.stderr, result.explanation)
        assert [write for server in servers for write in server.list_writes()] == []
        skipped = [f"skipped: {note.detail}" for note in result.seen("skipped")]
        return skipped + result.stdout.splitlines()

    return run


def test_a_script_and_its_child_see_their_changes_over_the_real_bucket(run, s3_server):
    lines = run("store_changes.py", s3_server, needs=["s3fs"])
    assert lines[-1].split() == [
        *("best.pt", "cached", "copy.txt", "done", "kept", "moved/a.txt", "moved/b.txt"),
        *("old/a.txt", "old/b.txt", "packed.zip"),
    ]
    assert lines.count("skipped: writes to s3") == 2  # Once by each process.
    assert ("GET", "/bucket/data/a.txt") in s3_server.requests


@pytest.mark.xdist_group("mlflow")
def test_lightning_torch_and_pandas_save_and_load(run, s3_server, mlflow_server):
    lines = run("training.py", s3_server, mlflow_server, needs=["s3fs", "lightning", "pyarrow"])
    names = ["epoch49.pt", "epoch=2-step=6.ckpt", "last.ckpt"]
    assert lines[-1].split() == [f"bucket/old/{name}" for name in names]


@pytest.mark.xdist_group("mlflow")
def test_mlflow_reads_the_real_server_and_logs_beside_it(run, mlflow_server):
    assert "skipped: logging to MLflow" in run("mlflow_logging.py", mlflow_server)
    assert ("POST", "/api/2.0/mlflow/runs/search") in mlflow_server.requests


def test_pushes_to_the_hub_are_skipped(run, hub_server):
    lines = run("hub_pushes.py", hub_server, needs=["transformers", "accelerate"])
    assert lines.count("skipped: an upload to the Hugging Face Hub") == 1


def test_wandb_stays_offline_though_the_script_asks_otherwise(run, tmp_path):
    def refuse(request, respond):
        respond("403 Forbidden", [])
        return [b""]

    with serve(refuse) as server:
        folders = {f"WANDB_{kind}_DIR": tmp_path for kind in ("CACHE", "CONFIG", "DATA")}
        server.variables |= {"WANDB_BASE_URL": server.url, "HOME": tmp_path, **folders}
        lines = run("wandb_logging.py", server, needs=["wandb"], WANDB_MODE="online")
    assert lines == ["skipped: logging to Weights & Biases"]
    assert server.requests == []


@pytest.mark.parametrize("verb", [("run", "--stop"), ("run", "--preview"), ("tune",)])
def test_boto3_reads_and_is_ended_ahead_of_its_write(tmp_path, s3_server, verb):
    (tmp_path / "train.py").write_text(
        "import boto3\n"
        "assert (s3 := boto3.client('s3')).get_object(Bucket='bucket', Key='best.pt')\n"
        "s3.upload_file(__file__, 'bucket', 'best.pt')\n"
    )
    result = trainprof(*verb, "train.py", env=s3_server.variables, cwd=tmp_path)

    assert (result.returncode, s3_server.requests) == (1, [("GET", "/bucket/best.pt")])
    assert "at train.py:3: it was about to send a PUT request" in result.stderr
    assert f"--allow {s3_server.url.removeprefix('http://')}" in result.stderr


@pytest.mark.xdist_group("mlflow")
def test_an_alias_in_mlflows_registry_is_not_moved(guarded, mlflow_server):
    mlflow_server.requests.clear()
    code = "import mlflow; mlflow.MlflowClient().set_registered_model_alias('model', 'best', '1')"
    result = guarded.run(code, env=mlflow_server.variables)

    assert "script.py:1: it was about to send a POST request" in result.explanation
    assert mlflow_server.list_writes() == []
