"""The guard where there is no supervisor: each Python diverts its own calls."""

from __future__ import annotations

import os
import posix
import sys

from ...patches import Patches
from ..log import GuardLog
from ..overlay import Overlay
from ..settings import GuardSettings
from .audit_hook import watch_events
from .file_calls import divert_file_calls
from .libraries import divert_libraries
from .patched_code import run_patched_code


def guard_python_calls(settings: GuardSettings, patches: Patches, log: GuardLog) -> None:
    overlay = Overlay(settings, log.end_run)
    divert_file_calls(overlay)
    divert_libraries(overlay, patches)
    if settings.patched:
        run_patched_code(list(settings.patched), overlay, patches)
    watch_events(overlay, settings.allowed, log)


def is_sandboxed(settings: GuardSettings) -> bool:
    """Whether sandbox-exec binds this process. The run folder's own header is not writable then."""
    if sys.platform != "darwin":
        return False
    try:
        posix.close(posix.open(os.path.join(settings.notes, "..", "..", "run.json"), os.O_WRONLY))
    except PermissionError:
        return True
    return False
