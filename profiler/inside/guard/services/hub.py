"""Skips uploads to the Hugging Face Hub, and answers as if they had been made."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...disguise import wrap_in_place
from ...patches import Function, Patches
from ..arguments import name_arguments

VARIABLES = {"HF_HUB_DISABLE_XET": "1"}  # Its native downloads cannot be told from uploads.
_COMMITS = (
    *("create_commit", "upload_file", "upload_folder"),
    *("delete_file", "delete_files", "delete_folder"),
)
_WITHOUT_RESULT = (
    *("upload_large_folder", "preupload_lfs_files", "permanently_delete_lfs_files"),
    *("create_branch", "delete_branch", "create_tag", "delete_tag", "super_squash_history"),
    *("delete_repo", "move_repo", "update_repo_settings", "update_repo_visibility"),
)
_NO_COMMIT = "0" * 40


def skip_hub_uploads(patches: Patches, on_skipped: Callable[[str], None]) -> None:
    os.environ.update(VARIABLES)
    created: set[str] = set()

    def skip(hub: Any, name: str, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            on_skipped("an upload to the Hugging Face Hub")
            given = name_arguments(original, args, kwargs)
            if name in _WITHOUT_RESULT:
                return None
            url = hub.RepoUrl(_make_url(given), endpoint=given["self"].endpoint)
            if name in _COMMITS:
                return _make_commit(hub, url, given)
            created.add(url.repo_id)
            return url

        return wrapper

    def skip_methods(hub: Any) -> None:
        for name in ("create_repo", *_COMMITS, *_WITHOUT_RESULT):
            # In place, because the module's functions are these methods, bound at its import.
            if method := getattr(hub.HfApi, name, None):
                patches.on_restore(wrap_in_place(method, partial(skip, hub, name)))

    def wrap_download(original: Function) -> Function:
        """`push_to_hub` looks for a model card in its new repository, which must seem empty."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            errors = sys.modules["huggingface_hub.utils"]
            try:
                return original(*args, **kwargs)
            except errors.RepositoryNotFoundError as error:
                if name_arguments(original, args, kwargs)["repo_id"] in created:
                    raise errors.EntryNotFoundError("Uploads were skipped in this run.") from error
                raise

        return wrapper

    patches.when_imported("huggingface_hub.hf_api", skip_methods)
    patches.wrap("huggingface_hub.file_download:hf_hub_download", wrap_download)


def _make_url(given: dict[str, Any]) -> str:
    api, repository, kind = given["self"], given["repo_id"], given.get("repo_type")
    if "/" not in repository:
        owner = "user"
        with contextlib.suppress(Exception):  # An upload that is skipped needs no account.
            owner = api.whoami(given.get("token"))["name"]
        repository = f"{owner}/{repository}"
    return f"{api.endpoint}/{'' if kind in (None, 'model') else kind + 's/'}{repository}"


def _make_commit(hub: Any, url: Any, given: dict[str, Any]) -> Any:
    from concurrent.futures import Future

    fields = {
        "commit_url": f"{url}/commit/{_NO_COMMIT}",
        "commit_message": given.get("commit_message") or "",
        "commit_description": given.get("commit_description") or "",
        "oid": _NO_COMMIT,
        "pr_url": f"{url}/discussions/1" if given.get("create_pr") else None,
    }
    if "_endpoint" in hub.CommitInfo.__dataclass_fields__:
        fields["_endpoint"] = url.endpoint
    commit = hub.CommitInfo(**fields)
    if not given.get("run_as_future"):
        return commit
    future: Future[Any] = Future()
    future.set_result(commit)
    return future
