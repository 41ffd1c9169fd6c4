"""Starts capture in every Python process that descends from the launcher."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

from .marks.clock import PASS
from .patches import Patches
from .probes.loaded_settings import SettingsProbe
from .ptrace import allow_ptrace
from .settings import CaptureSettings

if TYPE_CHECKING:
    from .session import Session

current: Session | None = None
given: SettingsProbe | None = None


def inject(encoded: str) -> None:
    """Wait for the script's own `import torch`, which may follow settings that it depends on."""
    global given
    settings = CaptureSettings.decode(encoded)
    patches = Patches(lambda error: _complain(error, settings))
    if settings.is_seeded:
        from .trials.first_seed import seed_generators

        seed_generators(patches)
    given = SettingsProbe(settings.folder, settings.keep_text)
    given.install()
    allow_ptrace(settings.launcher_pid)
    if settings.stop:
        # What a stopped script leaves for this helper to clean up is no leak of the script's.
        warnings.filterwarnings("ignore", "resource_tracker", module="multiprocessing")
    patches.when_imported("torch", lambda torch: _start(torch, settings))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _restart(settings))


def _start(torch: Any, settings: CaptureSettings) -> None:
    global current
    from .guard.halting import halt
    from .session import Session

    def on_captured() -> None:
        if settings.stop:
            halt(session, settings.launcher_pid)

    current = session = Session(torch, settings, on_captured, given)
    session.install()


def _restart(settings: CaptureSettings) -> None:
    """A forked child may train too, and must not write to its parent's records."""
    try:
        allow_ptrace(settings.launcher_pid)
        # A fork in the midst of loading is a loader's worker, and is spared the cost.
        if current is not None and current.loop.clock.level != PASS:
            current.restore()
            _start(current.loop.torch, settings)
    except Exception as error:
        _complain(error, settings)


def _complain(error: Exception, settings: CaptureSettings) -> None:
    outcome = "The run ends here" if settings.stop else "Training goes on"
    os.write(2, f"trainprof: Profiling could not start ({error}). {outcome}.\n".encode())
    if settings.stop:
        os._exit(1)
