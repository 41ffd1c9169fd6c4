"""Diverts what libraries write to servers, and lets their reads through.

This keeps a script running, and is not what keeps a server safe: a write that is missed here still
meets the gate on the network.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from ...patches import Patches
from .hub import skip_hub_uploads
from .mlflow_tracking import divert_mlflow
from .object_stores import divert_object_stores
from .trackers import keep_trackers_offline


def divert_services(
    patches: Patches, folder: str, on_skipped: Callable[[str], None] | None = None
) -> None:
    """All processes of a run share `folder`. Each tells `on_skipped` of a kind of write once."""
    tell = functools.cache(on_skipped or (lambda _: None))
    folder = os.path.abspath(folder)
    divert_object_stores(patches, os.path.join(folder, "stores"), tell)
    divert_mlflow(patches, os.path.join(folder, "mlflow"), tell)
    skip_hub_uploads(patches, tell)
    keep_trackers_offline(patches, tell)
