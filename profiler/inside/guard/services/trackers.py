"""Puts experiment trackers in their offline modes, and switches telemetry off."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...patches import Function, Patches
from ..arguments import changing_argument

_VARIABLES = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    # Telemetry is sent in the background, and would end the run.
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_ERROR_TRACKING_ENABLE": "0",
    "YOLO_OFFLINE": "true",
}
# (the tracker, its variable, the function whose `mode` would override that)
_STARTS = (
    ("Weights & Biases", "WANDB_MODE", "wandb:init"),
    ("Neptune", "NEPTUNE_MODE", "neptune:Run.__init__"),
    ("SwanLab", "SWANLAB_MODE", "swanlab:init"),
)
# These send nothing either, and the script is to be timed as its user set it up.
_QUIET_MODES = ("offline", "dryrun", "disabled", "debug", "local", "read-only")


def keep_trackers_offline(patches: Patches, on_skipped: Callable[[str], None]) -> None:
    os.environ.update(_VARIABLES)

    def choose_mode(tracker: str, variable: str, mode: Any) -> Any:
        mode = mode or os.environ.get(variable)
        if mode == "offline" or mode not in _QUIET_MODES:
            on_skipped(f"logging to {tracker}")
        return mode if mode in _QUIET_MODES else "offline"

    for tracker, variable, function in _STARTS:
        if os.environ.get(variable) not in _QUIET_MODES:
            os.environ[variable] = "offline"
        change = partial(choose_mode, tracker, variable)
        patches.wrap(function, changing_argument(None, "mode", change, is_forced=True))
    offline = changing_argument(None, "online", lambda _: False, is_forced=True)
    patches.wrap("comet_ml:start", offline)

    # Offline, wandb raises in each of these.
    patches.wrap("wandb:Run.use_artifact", _wrap_use_artifact)
    patches.wrap("wandb:Run.link_artifact", lambda _: lambda run, artifact, *_, **__: artifact)
    patches.wrap("wandb:Artifact.wait", lambda _: lambda artifact, *_, **__: artifact)


def _wrap_use_artifact(original: Function) -> Function:
    """Look the artifact up on the server, but do not record that this run used it."""

    def wrapper(run: Any, artifact_or_name: Any, type: Any = None, *_: Any, **__: Any) -> Any:
        if not isinstance(artifact_or_name, str):
            return artifact_or_name
        scope = {name: value for name in ("entity", "project") if (value := getattr(run, name))}
        return sys.modules["wandb"].Api(scope).artifact(artifact_or_name, type=type)

    return wrapper
