"""Diverts what libraries write to servers, and lets their reads through.

This keeps a script running, and is not what keeps a server safe: `network.py` still stops a
write that is missed here.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from ...patches import Patches
from .hub import skip_hub_uploads
from .mlflow_stores import divert_mlflow
from .object_stores import divert_object_stores
from .trackers import keep_trackers_offline


def divert_services(patches: Patches, folder: str, on_skipped: Callable[[str], None]) -> None:
    """All processes of a run share `folder`. Each tells `on_skipped` of a kind of write once."""
    on_skipped = functools.cache(on_skipped)
    folder = os.path.abspath(folder)
    divert_object_stores(patches, os.path.join(folder, "stores"), on_skipped)
    divert_mlflow(patches, os.path.join(folder, "mlflow"), on_skipped)
    skip_hub_uploads(patches, on_skipped)
    keep_trackers_offline(patches, on_skipped)
