"""Logs to new runs and to resumed ones, and reads both its own results and the server's."""

import os
from pathlib import Path

import mlflow
import pytest
from mlflow.artifacts import download_artifacts

client = mlflow.MlflowClient()
experiment = mlflow.set_experiment("real")
[real] = mlflow.search_runs(output_format="list")
real_id = real.info.run_id
assert Path(download_artifacts("models:/model/1"), "best.txt").read_text() == "weeks of training"
with pytest.raises(mlflow.MlflowException):
    client.get_run("f" * 32)

os.environ["MLFLOW_RUN_ID"] = real_id
with mlflow.start_run() as run:
    assert (run.data.params, run.data.metrics) == ({"lr": "0.1"}, {"loss": 1})
    mlflow.log_metric("loss", 0.5, step=2)
    mlflow.log_text("barely trained", "weights/last.txt")
assert [metric.value for metric in client.get_metric_history(real_id, "loss")] == [2, 1, 0.5]
weights = Path(download_artifacts(run_id=real_id, artifact_path="weights"))
saved = {file.name: file.read_text() for file in weights.iterdir()}
assert saved == {"best.txt": "weeks of training", "last.txt": "barely trained"}
assert mlflow.artifacts.load_text(f"runs:/{real_id}/weights/last.txt") == "barely trained"

os.environ["MLFLOW_RUN_ID"] = "a" * 32
with mlflow.start_run():
    mlflow.log_metric("loss", 9, synchronous=False).wait()
with mlflow.start_run(run_id="b" * 32):
    mlflow.log_metric("loss", 0.1)
    mlflow.log_text("note", "note.txt")
ranked = mlflow.search_runs(order_by=["metrics.loss"], output_format="list")
assert [run.info.run_id for run in ranked] == ["b" * 32, real_id, "a" * 32]

mlflow.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"] + "/")
mlflow.set_experiment("new")
with mlflow.start_run() as run:
    mlflow.log_params({"width": 4})
    mlflow.set_tag("kind", "test")
    model = mlflow.pyfunc.log_model(
        name="double", python_model=lambda x: x * 2, pip_requirements=[]
    )
assert mlflow.pyfunc.load_model(model.model_uri).predict([1]) == [1, 1]
assert mlflow.get_run(run.info.run_id).data.params == {"width": "4"}
assert {each.name for each in mlflow.search_experiments()} == {"Default", "real", "new"}
