"""Runs loops of rehearsed_loops.py on a fake clock: each in full, and then as a rehearsal.

For each name it writes the run folder NAME, and what the whole job did to NAME.json.
"""

# ruff: noqa: E402 (All is imported once, ahead of the forks, and the order matters.)

import gc
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path


class FakeTime:
    """It passes only when a loop spends it, and by a nanosecond at each look."""

    now_ns = 10**12

    @classmethod
    def read_ns(cls):
        cls.now_ns += 1
        return cls.now_ns

    @classmethod
    def spend(cls, seconds):
        cls.now_ns += round(seconds * 1e9)


def use_fake_time():
    time.perf_counter_ns = FakeTime.read_ns
    for name in ("time", "monotonic", "perf_counter"):
        setattr(time, name, (lambda: FakeTime.read_ns() / 1e9).__call__)


class Finished(BaseException):
    pass


def finish():
    raise Finished


def run_in_full(name):
    started_ns = FakeTime.now_ns
    getattr(loops, name)()
    seconds = (FakeTime.now_ns - started_ns) / 1e9
    Path(f"{name}.json").write_text(json.dumps({"seconds": seconds, **loops.counts}))


def rehearse(name):
    folder = start_launch(Path(name), preview=True, rehearsed=True, started_ns=FakeTime.now_ns)
    (folder / f"{os.getpid()}.attached").touch()
    rehearsal = RehearsalSettings(**loops.SETTINGS.get(name, {}))
    settings = CaptureSettings(str(folder), os.getpid(), 2, 8, True, False, rehearsal=rehearsal)
    session = Session(torch, settings, finish)
    session.install()
    loops.is_rehearsed = True
    launch = layout.read_json(folder / layout.LAUNCH, Launch)
    try:
        getattr(loops, name)()
    except Finished:
        launch.stopped = True
    session.close()
    launch.ended_ns = FakeTime.now_ns
    layout.write_json(folder / layout.LAUNCH, launch)


def run_apart(function, name):
    child = multiprocessing.get_context("fork").Process(target=function, args=[name])
    child.start()
    child.join()
    assert child.exitcode == 0, name


sys.path.append(str(Path(__file__).parents[1]))
import rehearsed_loops as loops
import torch

loops.spend = FakeTime.spend
loops.import_frameworks(sys.argv[1:])
use_fake_time()  # The profiler's clock takes its function at import.

from fake_trainer import start_launch

from trainprof.profiler.inside.rehearsal.settings import RehearsalSettings
from trainprof.profiler.inside.session import Session
from trainprof.profiler.inside.settings import CaptureSettings
from trainprof.profiler.store import folder as layout
from trainprof.profiler.store.records import Launch

gc.freeze()  # Else each fork would walk, and so copy, all that was imported.
for each in sys.argv[1:]:
    run_apart(run_in_full, each)
    run_apart(rehearse, each)
