"""Keeps a run's MLflow logs and artifacts in scratch space, laid over the real ones."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from ...patches import Function, Patches
from ..arguments import name_arguments

# The searches that show both stores, and what makes a result of one the same as one of the other.
_IDENTITIES: dict[str, Function] = {
    "search_runs": lambda run: run.info.run_id,
    "search_experiments": lambda experiment: experiment.experiment_id,
    "search_logged_models": lambda model: model.model_id,
    "get_metric_history": lambda metric: (metric.timestamp, metric.step),
}
_INDIRECT_SCHEMES = ("runs:", "models:")  # They pass each call on to another repository.


def divert_mlflow(patches: Patches, folder: str, on_skipped: Callable[[str], None]) -> None:
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # The one kind that needs no other package.
    on_write = functools.partial(on_skipped, "logging to MLflow")

    def wrap_get_store(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return _Store(folder, functools.partial(original, *args, **kwargs), on_write)

        return wrapper

    def wrap_start_run(original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            given = name_arguments(original, args, kwargs)
            if run_id := given.get("run_id") or os.environ.get("MLFLOW_RUN_ID"):
                import_module("mlflow.tracking.fluent")._get_store().copy_run_to_scratch(run_id)
            return original(*args, **kwargs)

        return wrapper

    registry = "mlflow.tracking._tracking_service.registry"
    patches.wrap(f"{registry}:TrackingStoreRegistry.get_store", wrap_get_store)
    patches.wrap("mlflow.tracking.fluent:start_run", wrap_start_run)
    _divert_artifacts(patches, folder, on_write)


class _Store:
    """Stands in for a tracking store. The real one is opened only when a read needs it."""

    def __init__(self, folder: str, open_real: Function, on_write: Callable[[], None]) -> None:
        self._folder, self._open_real, self._on_write = folder, open_real, on_write
        self._scratch = _open_scratch(folder)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in _IDENTITIES:
            return functools.partial(self._search, name)
        if name.startswith("get_"):
            return functools.partial(self._get, name)
        if name.startswith(("search_", "list_")):
            return getattr(self._open_real(), name)
        found = getattr(self._scratch, name)
        return functools.partial(self._write, found) if callable(found) else found

    def _get(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        found = _call_or_none(self._scratch, name, *args, **kwargs)
        return getattr(self._open_real(), name)(*args, **kwargs) if found is None else found

    def _search(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The run's own results join the first page."""
        given = name_arguments(getattr(self._scratch, name), args, kwargs)
        own = _call_or_none(self._scratch, name, **{**given, "page_token": None})
        page = import_module("mlflow.store.entities").PagedList
        try:
            real = getattr(self._open_real(), name)(*args, **kwargs)
        except Exception:
            if not own:
                raise
            return page(own, None)  # The real store has never heard of this run or experiment.
        identify = _IDENTITIES[name]
        known = {identify(each) for each in own or ()}
        found = [each for each in real if identify(each) not in known]
        if own and not given.get("page_token"):
            found += own
        if name == "search_runs":
            sort = import_module("mlflow.utils.search_utils").SearchUtils.sort
            found = sort(found, given.get("order_by"))
        return page(found, real.token)

    def _write(self, method: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._on_write()
        given = name_arguments(method, args, kwargs)
        if run_id := given.get("run_id"):
            self.copy_run_to_scratch(run_id)
        if experiment_id := given.get("experiment_id"):
            self._copy_experiment_to_scratch(str(experiment_id))
        model_id = given.get("model_id")
        if model_id and not _call_or_none(self._scratch, "get_logged_model", model_id):
            return None  # A change to a model of the real store is dropped.
        return method(*args, **kwargs)

    def copy_run_to_scratch(self, run_id: str) -> None:
        """So that it can be logged to. A run that is in neither store is made."""
        if self._scratch._find_run_root(run_id)[1]:
            return
        real = None
        with contextlib.suppress(import_module("mlflow.exceptions").MlflowException):
            real = self._open_real().get_run(run_id)
        fluent = import_module("mlflow.tracking.fluent")
        experiment_id = real.info.experiment_id if real else fluent._get_experiment_id()
        self._copy_experiment_to_scratch(experiment_id)
        with _locked(self._folder):
            if not self._scratch._find_run_root(run_id)[1]:
                _copy_run(self._scratch, real, run_id, experiment_id)

    def _copy_experiment_to_scratch(self, experiment_id: str) -> None:
        with _locked(self._folder):
            if not _call_or_none(self._scratch, "get_experiment", experiment_id):
                real = self._open_real().get_experiment(experiment_id)
                tag = import_module("mlflow.entities").ExperimentTag
                tags = [tag(*pair) for pair in real.tags.items()]
                self._scratch._create_experiment_with_id(real.name, experiment_id, None, tags)


def _copy_run(scratch: Any, real: Any, run_id: str, experiment_id: str) -> None:
    """A store chooses a new run's id, so the copy gets its own by a change to its files."""
    entities, yaml = import_module("mlflow.entities"), import_module("yaml")
    start, name = (real.info.start_time, real.info.run_name) if real else (0, None)
    draft_id = scratch.create_run(experiment_id, "unknown", start, [], name).info.run_id
    changes = {"run_id": run_id, "run_uuid": run_id}
    if real:
        changes["artifact_uri"] = real.info.artifact_uri
        for pair in real.data.params.items():
            scratch.log_param(draft_id, entities.Param(*pair))
        for pair in real.data.tags.items():
            scratch.set_tag(draft_id, entities.RunTag(*pair))
        for metric in real.data._metric_objs:
            scratch.log_metric(draft_id, metric)
    draft = scratch._find_run_root(draft_id)[1]
    with open(os.path.join(draft, "meta.yaml"), "r+") as file:
        fields = yaml.safe_load(file)
        file.seek(0)
        file.truncate()
        yaml.safe_dump({**fields, **changes}, file)
    os.rename(draft, os.path.join(os.path.dirname(draft), run_id))


def _call_or_none(scratch: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """None if the store has no answer, which it says with errors of many types."""
    with contextlib.suppress(Exception):
        return getattr(scratch, name)(*args, **kwargs)
    return None


@functools.cache
def _open_scratch(folder: str) -> Any:
    module = import_module("mlflow.store.tracking.file_store")
    with _locked(folder):
        store = module.FileStore(os.path.join(folder, "runs"))
    # Its own test finds no run at all if any folder above the store is named "artifacts".
    store._is_valid_run_directory = os.path.isdir
    return store


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """The ranks of a job all make the same store and resume the same run, at the same moment."""
    import fcntl

    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "lock"), "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _divert_artifacts(patches: Patches, folder: str, on_write: Callable[[], None]) -> None:
    def wrap_get_repository(original: Function) -> Function:
        def wrapper(registry: Any, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
            repository = original(registry, artifact_uri, *args, **kwargs)
            path = import_module("urllib.parse").unquote(artifact_uri).removeprefix("file://")
            if not path.startswith((*_INDIRECT_SCHEMES, folder + os.sep)):
                # Made absolute first, so that no ".." leads out of the folder.
                inner = os.path.normpath("/" + path.replace(":", "").lstrip("/"))
                _overlay_repository(repository, f"{folder}/files{inner}", on_write)
            return repository

        return wrapper

    registry = "mlflow.store.artifact.artifact_repository_registry:ArtifactRepositoryRegistry"
    patches.wrap(f"{registry}.get_artifact_repository", wrap_get_repository)


def _overlay_repository(repository: Any, folder: str, on_write: Callable[[], None]) -> None:
    own = import_module("mlflow.store.artifact.local_artifact_repo").LocalArtifactRepository(folder)
    list_real, download_real = repository.list_artifacts, repository.download_artifacts

    def divert(method: Function) -> Function:
        def write(*args: Any, **kwargs: Any) -> Any:
            on_write()
            return method(*args, **kwargs)

        return write

    def list_artifacts(path: str | None = None) -> list[Any]:
        found = {entry.path: entry for entry in (*list_real(path), *own.list_artifacts(path))}
        return [found[name] for name in sorted(found)]

    def download_artifacts(artifact_path: str, dst_path: str | None = None) -> Any:
        if not os.path.exists(logged := os.path.join(folder, artifact_path)):
            return download_real(artifact_path, dst_path)
        dst_path = dst_path or import_module("tempfile").mkdtemp()
        if not os.path.isdir(logged):
            return own.download_artifacts(artifact_path, dst_path)
        for entry in list_artifacts(artifact_path):
            download_artifacts(entry.path, dst_path)
        return os.path.abspath(os.path.join(dst_path, artifact_path))

    for name in ("log_artifact", "log_artifacts", "delete_artifacts"):
        setattr(repository, name, divert(getattr(own, name)))
    repository.list_artifacts, repository.download_artifacts = list_artifacts, download_artifacts
