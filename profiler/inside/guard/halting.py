"""Stops a process for `--stop`, with its saves finished and its files flushed."""

from __future__ import annotations

import _io
import _thread
import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from .. import frames, protocol
from ..session import Session

# A save's thread may go on to rename the file, or to save the next of a set.
_BETWEEN_SAVES_SECONDS = 0.1
_MOST_FLUSH_SECONDS = 5.0
# (module, function): a thread that is inside one of these is saving.
_SAVERS = (
    ("torch.serialization", "save"),
    ("torch.jit._serialization", "save"),
    ("torch.distributed.checkpoint.state_dict_saver", "save"),
    ("safetensors.torch", "save_file"),
    ("transformers.modeling_utils", "save_pretrained"),
    ("shutil", "copyfile"),
)
# Besides Python's files, these hold what was logged until they are flushed.
_BUFFERS = ("EventFileWriter", "MemoryHandler")


def halt(session: Session, launcher_pid: int) -> NoReturn:
    """Wait to be killed. An exception would run the script's `finally`, and what it saves."""
    session.close()
    # A launcher such as torchrun signals its ranks when another node's are gone.
    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(ValueError):
            signal.signal(number, signal.SIG_DFL)
    try:
        with contextlib.suppress(Exception):
            _run_with_timeout(_MOST_FLUSH_SECONDS, _flush_files)
            if not _await_saves():
                session.journal.note("warning", id="unfinished-save", message=protocol.UNFINISHED)
        session.journal.note("stage", name=protocol.HALTED, time_ns=time.perf_counter_ns())
        session.journal.flush()
        while True:
            os.kill(launcher_pid, 0)  # It raises if the launcher is gone.
            time.sleep(0.1)
    finally:
        os._exit(0)


def _await_saves() -> bool:
    """Whether they ended in time. The launcher then waits for the writes that it can see."""
    deadline = time.monotonic() + protocol.MOST_SAVE_SECONDS
    has_waited = False
    while _is_saving() or _is_saving_after_pause():
        if not has_waited:
            has_waited = True
            os.write(2, b"trainprof: Waiting for a save to finish before stopping.\n")
        if time.monotonic() > deadline:
            return False
        time.sleep(_BETWEEN_SAVES_SECONDS / 2)
    if has_waited:
        _run_with_timeout(_MOST_FLUSH_SECONDS, _flush_files)
    return True


def _is_saving_after_pause() -> bool:
    if threading.active_count() > 1:
        time.sleep(_BETWEEN_SAVES_SECONDS)
    return _is_saving()


def _is_saving() -> bool:
    others = [top for thread, top in sys._current_frames().items() if thread != _thread.get_ident()]
    running = (frame for top in others for frame in frames.walk(top))
    return any((x.f_globals.get("__name__"), x.f_code.co_name) in _SAVERS for x in running)


def _flush_files() -> None:
    gc.unfreeze()
    is_flushable: dict[type, bool] = {}
    for each in (sys.stdout, sys.stderr, *gc.get_objects()):
        kind = type(each)
        if kind not in is_flushable:
            is_flushable[kind] = issubclass(kind, _io._IOBase) or kind.__name__ in _BUFFERS
        if is_flushable[kind] or each is sys.stdout or each is sys.stderr:
            with contextlib.suppress(Exception):
                # A reader's lock may be held for good, by a thread that waits on a pipe.
                if not isinstance(each, _io._IOBase) or each.writable():
                    each.flush()


def _run_with_timeout(seconds: float, action: Callable[[], None]) -> None:
    """A flush can block, as on a full pipe, so it runs in a thread that can be left."""
    running = _thread.allocate_lock()
    running.acquire()

    def run() -> None:
        try:
            action()
        finally:
            running.release()

    _thread.start_new_thread(run, ())
    running.acquire(timeout=seconds)
