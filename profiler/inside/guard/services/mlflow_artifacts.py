"""Lays the files that a run logs to MLflow over those that are really there."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...patches import Function, Patches

_INDIRECT = ("runs:", "models:")  # They pass each call on to another repository.


def divert_artifacts(patches: Patches, folder: str, on_write: Callable[[], None]) -> None:
    def wrap_get_repository(original: Function) -> Function:
        def wrapper(registry: Any, artifact_uri: str, *args: Any, **kwargs: Any) -> Any:
            repository = original(registry, artifact_uri, *args, **kwargs)
            path = import_module("urllib.parse").unquote(artifact_uri).removeprefix("file://")
            if not path.startswith((*_INDIRECT, folder + os.sep)):
                # Made absolute first, so that no ".." leads out of the folder.
                inner = os.path.normpath("/" + path.replace(":", "").lstrip("/"))
                _overlay(repository, f"{folder}/files{inner}", on_write)
            return repository

        return wrapper

    registry = "mlflow.store.artifact.artifact_repository_registry:ArtifactRepositoryRegistry"
    patches.wrap(f"{registry}.get_artifact_repository", wrap_get_repository)


def _overlay(repository: Any, folder: str, on_write: Callable[[], None]) -> None:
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
