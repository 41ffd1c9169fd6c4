"""Real servers on 127.0.0.1, which record each request. Import a fixture by name to use it."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field

import pytest

_POSTS_THAT_READ = re.compile(r".*/(search|get-latest-versions|validate-yaml|paths-info/.*)")


@dataclass
class Server:
    url: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # They point a script at the server.
    requests: list[tuple[str, str]] = field(default_factory=list)  # (method, path)

    def list_writes(self):
        return [
            (method, path)
            for method, path in self.requests
            if method not in ("GET", "HEAD") and not _POSTS_THAT_READ.fullmatch(path)
        ]


@contextlib.contextmanager
def serve(application):
    server = Server(variables={"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"})

    def record(request, respond):
        server.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
        return application(request, respond)

    serving = pytest.importorskip("werkzeug.serving")
    with serving.make_server("127.0.0.1", 0, record, threaded=True) as listener:
        server.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            listener.shutdown()


@pytest.fixture
def s3_server():
    """Moto, whose `bucket` holds best.pt, old/epoch49.pt and data/a.txt."""
    pytest.importorskip("flask_cors")
    moto = pytest.importorskip("moto.moto_server.werkzeug_app")
    from moto.s3.models import s3_backends

    store = s3_backends["123456789012"]["aws"]
    store.create_bucket("bucket", "us-east-1")
    objects = {"best.pt": b"weeks of training", "old/epoch49.pt": b"older", "data/a.txt": b"a"}
    for key, content in objects.items():
        store.put_object("bucket", key, content)
    with serve(moto.create_backend_app("s3")) as server:
        server.variables |= {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield server
    s3_backends.reset()


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """MLflow, whose experiment `real` has one run, registered as version 1 of `model`.

    The run has the parameter lr, two values of the metric loss, and the file weights/best.txt.
    It lasts for all tests, since MLflow keeps a server's stores in globals.
    """
    folder = tmp_path_factory.mktemp("mlflow")
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    settings = {
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "_MLFLOW_SERVER_FILE_STORE": str(folder / "runs"),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "files"),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
    }
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (variables | settings).items():
                patch.setenv(name, value)
            pytest.importorskip("flask_cors")
            pytest.importorskip("alembic")
            mlflow = pytest.importorskip("mlflow")
            from mlflow.server import app, handlers

            server = stack.enter_context(serve(app))
            server.variables |= variables | {
                f"MLFLOW_{kind}_URI": server.url for kind in ("TRACKING", "REGISTRY")
            }
            patch.setenv("MLFLOW_TRACKING_URI", server.url)
            patch.setenv("NO_PROXY", "127.0.0.1")
            client = mlflow.MlflowClient()
            run = client.create_run(client.create_experiment("real")).info
            client.log_param(run.run_id, "lr", "0.1")
            for step in (0, 1):
                client.log_metric(run.run_id, "loss", 2 - step, step=step)
            client.log_text(run.run_id, "weeks of training", "weights/best.txt")
            client.create_registered_model("model")
            client.create_model_version("model", f"{run.artifact_uri}/weights", run.run_id)
        with pytest.MonkeyPatch.context() as patch:
            # This reads a variable at each request, which other tests must not inherit.
            patch.setattr(handlers, "_is_serving_proxied_artifacts", lambda: True)
            patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
            server.requests.clear()
            yield server


@pytest.fixture
def hub_server(tmp_path):
    """A stub of the Hugging Face Hub, which knows the user `me` and has no repositories."""

    def answer(request, respond):
        if request["PATH_INFO"] in ("/api/whoami-v2", "/api/validate-yaml"):
            respond("200 OK", [("Content-Type", "application/json")])
            return [json.dumps({"name": "me"}).encode()]
        respond("404 Not Found", [("X-Error-Code", "RepoNotFound")])
        return [b""]

    with serve(answer) as server:
        home = str(tmp_path / "huggingface")
        server.variables |= {"HF_ENDPOINT": server.url, "HF_TOKEN": "dummy", "HF_HOME": home}
        yield server
