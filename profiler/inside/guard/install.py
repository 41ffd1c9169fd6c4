"""Puts a Python under the guard, before any line of the user's runs."""

from __future__ import annotations

import os
import sys

from ..patches import Patches
from .kernel import messages
from .log import GuardLog
from .network import Network
from .services import divert_services
from .settings import NATIVE, UNCONFINED, GuardSettings


def guard_process(encoded: str) -> None:
    settings = GuardSettings.decode(encoded)
    log = GuardLog(settings.notes)
    # Capture steps aside after a fault. A guard that did so would leave the job unguarded.
    patches = Patches(log.end_for_fault)
    # Bytecode would go to scratch space, and reads in a folder with changes are slower.
    sys.dont_write_bytecode = True
    if _is_supervised(settings):
        os.register_at_fork(after_in_child=lambda: messages.tell(messages.HOOKED))
    else:
        from .fallback import guard_python_calls, is_sandboxed

        if NATIVE not in settings.allowed and not is_sandboxed(settings):
            log.end_run(UNCONFINED)
        guard_python_calls(settings, patches, log)
    Network(settings.allowed, log, settings.temporary).install(patches)
    divert_services(patches, settings.scratch + "/services", log.note_skipped)


def _is_supervised(settings: GuardSettings) -> bool:
    """A task of srun is no descendant of the launcher, and starts a supervisor of its own."""
    if sys.platform == "linux" and not messages.tell(messages.HOOKED):
        from .kernel import seccomp, supervisor

        if seccomp.is_available():
            supervisor.supervise(settings, is_started_by_launcher=False)
    return messages.tell(messages.HOOKED)
