"""Samples a job that is already running. Nothing is put into it, and it is never paused."""

import contextlib
import os
import time
from pathlib import Path

import psutil

from ...errors import ProfilerError
from ...store import folder as layout
from ...store.records import ATTACHED, ProcessNote, Samples
from ..resources.machine import describe_launch
from ..resources.system import count_usable_cores
from ..sources import store_sources
from .py_spy import FINISH_SECONDS, PySpy, find_py_spy, find_remedy
from .sampling import CoreUse

_POLL_SECONDS = 0.02


def check_attachable(pid: int) -> None:
    if not psutil.pid_exists(pid):
        raise ProfilerError(f"No process has the id {pid}. Find the job's with `pgrep -af python`.")
    if find_py_spy() is None:
        raise ProfilerError("py-spy was not found. Install it with `pip install py-spy`.")


def attach(pid: int, seconds: float, run: Path, source: bool, keep_text: bool = False) -> None:
    """Add a launch with the job's samples. Ctrl-C ends the sampling early and keeps it."""
    launch, core_use = describe_launch([], keep_text), CoreUse(cores=1)
    with contextlib.suppress(psutil.Error):
        target = psutil.Process(pid)
        core_use = CoreUse(count_usable_cores(target), workers=len(target.children(recursive=True)))
        launch = describe_launch(target.cmdline(), keep_text, target.cwd())
    launch.origin = ATTACHED
    folder = layout.create_launch(run, launch)
    output = folder / f"{pid}{layout.WINDOW_SAMPLES_SUFFIX}"
    spy = PySpy(find_py_spy() or "py-spy", pid, output, core_use.most_per_second)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            while not spy.is_attached and not spy.has_exited:
                time.sleep(_POLL_SECONDS / 10)
            launch.started_ns = time.perf_counter_ns()
            _wait(spy, seconds)
        launch.ended_ns = time.perf_counter_ns()
        spy.stop()
        _wait(spy, FINISH_SECONDS)
    finally:
        spy.kill()
    if not output.exists():
        advice = find_remedy(spy.program, pid) or "Give the id of the job's Python process."
        raise ProfilerError(f"py-spy could not read process {pid}. {advice}")

    files = {file for file, _, _ in layout.read_json(output, Samples).frames}
    about = ProcessNote(pid, library_folders=_standard_libraries(files))
    layout.write_notes(folder / f"{pid}.notes", [about])
    if source:
        store_sources(folder, (), about, keep_text=keep_text)
    layout.write_json(folder / layout.LAUNCH, launch)


def _wait(spy: PySpy, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not spy.has_exited:
        spy.poll()
        time.sleep(_POLL_SECONDS)


def _standard_libraries(files: set[str]) -> list[str]:
    """The job's Python cannot be asked, so a folder with `lib-dynload` is taken to be one."""
    folders = {
        str(parent) for file in files if os.path.isabs(file) for parent in Path(file).parents
    }
    return sorted(each for each in folders if os.path.isdir(os.path.join(each, "lib-dynload")))
