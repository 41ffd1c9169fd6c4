"""One process's capture, from the import of torch to the last flush."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import compiler, protocol
from .audit.audit import Audit
from .journal import Journal
from .marks.assignments import Assignments
from .marks.claims import wrap_claims
from .marks.clock import Clock, measure_mark_ns
from .marks.environments import wrap_environments
from .marks.forward import Forward
from .marks.frameworks import find_framework, wrap_frameworks
from .marks.graphs import Graphs
from .marks.iterations import IterationCounter
from .marks.loading import Loading
from .marks.loop import Loop
from .marks.updates import Updates
from .outline.reader import OutlineReader
from .patches import Patches
from .probes.collector import Probes
from .probes.loaded_settings import SettingsProbe
from .probes.process import describe_process
from .rehearsal.rehearsal import Rehearsal
from .sampler import Sampler
from .schedule import Schedule
from .settings import CaptureSettings
from .tracing import Tracer

_TICK_SECONDS = 0.25
_PROBED_ITERATIONS = 8
_SAMPLES_PER_TIMED_STACK = 5  # in a rehearsal


class Session:
    """Patches at once, but sleeps until something trains: most processes that import torch do not.

    `on_captured` is called in the training thread, at every boundary once capture is done.
    """

    def __init__(
        self,
        torch: Any,
        settings: CaptureSettings,
        on_captured: Callable[[], None],
        given: SettingsProbe | None = None,
    ) -> None:
        """`given` has been watching since the process began, if it could."""
        if not hasattr(getattr(torch, "compiler", None), "is_dynamo_compiling"):
            raise RuntimeError(f"torch {torch.__version__} is too old: 2.3 or later is needed")
        self.is_over = False
        self.journal = Journal(settings.folder, settings.keep_text)
        self._settings = settings
        self._given = given or SettingsProbe(settings.folder, settings.keep_text)
        self._is_given_new = given is None
        self._on_captured = on_captured
        self._pid = os.getpid()
        self._is_awake = False
        self._is_ticking = False
        self._patches = Patches(self.fail)
        self._clock = Clock(self.journal)
        self._counter = IterationCounter(self._clock, self._on_boundary)
        wake = self._patches.guard(self._wake, fallback=False)
        self.loop = Loop(torch, self._clock, self._counter, self._patches, wake)
        self._tracer = Tracer(self.loop)
        self._outline = OutlineReader(self._clock)
        self._audit = Audit(self.loop)
        self._rehearsal = settings.rehearsal and Rehearsal(
            self.loop,
            settings.rehearsal,
            lambda: self._tracer.is_running or self._audit.is_running,
            on_captured,
        )
        self._probes = Probes(self.loop)
        instruments = self._tracer, self._probes.end_trace, self._audit
        self._schedule = Schedule(self.loop, settings, *instruments, self._rehearsal)
        self._probe_boundary = self._patches.guard(self._probes.on_boundary)
        self._loading = Loading(self.loop, self._probes.on_loader, self._schedule.on_loader_open)
        self._assignments = Assignments(self.loop, settings.assignments)
        self._sampler = Sampler(self.journal)
        self._audit_boundary = self._patches.guard(self._audit.on_boundary)
        self._advance = self._patches.guard(self._advance_schedule)

    def install(self) -> None:
        self._patches.guard(self._install)()

    def close(self) -> None:
        """Write what is left, and stop recording."""
        if self._is_awake and not self.is_over and os.getpid() == self._pid:
            self._patches.guard(self._write_ending)()
        self._switch_off()

    def restore(self) -> None:
        """Stop recording, and put back everything that was patched."""
        self._switch_off()
        self._patches.restore()

    def fail(self, error: Exception) -> None:
        """Switch off after a fault. The wrappers stay, and pass every call straight on."""
        if self.is_over:
            return
        self._switch_off()
        cause = f"{type(error).__name__}: {error}"
        # Under the guard, training would go on for hours and keep nothing.
        ends = self._settings.stop
        outcome = "The run ends here" if ends else "Training goes on"
        message = f"Profiling stopped after a fault ({cause}). {outcome}."
        with contextlib.suppress(Exception):
            os.write(2, f"trainprof: {message}\n".encode())
        with contextlib.suppress(Exception):
            message = message.replace(cause, self.journal.hide(cause, type(error).__name__))
            self.journal.note("warning", id="capture-fault", message=message)
            self.journal.flush()
        if ends:
            os._exit(1)

    def _install(self) -> None:
        loop = self.loop
        compiler.exempt_capture()
        if self._is_given_new:
            self._given.install()
            self._patches.on_restore(self._given.restore)
        Forward(loop, self._on_model).install()
        Updates(loop).install()
        Graphs(loop, self._end_instruments).install()
        self._probes.install()
        if self._rehearsal is not None:
            self._rehearsal.install()  # Its wrappers go beneath those that mark.
        self._loading.install()
        self._tracer.install()
        self._assignments.install()
        wrap_claims(self._clock, self._patches, loop.is_compiling)
        wrap_frameworks(loop)
        wrap_environments(loop)
        if hasattr(os, "register_at_fork"):
            forked = weakref.WeakMethod(self._switch_off)  # A fork handler is there for good.
            os.register_at_fork(after_in_child=lambda: (method := forked()) and method())
        if self._lacks_py_spy():
            self._start_ticking()

    def _end_instruments(self) -> None:
        """Either would wait for the device as it ended, and that would spoil a graph's capture."""
        self._tracer.finish()
        self._audit.finish()

    def _on_model(self, module: Any, site: int) -> None:
        self._probes.on_model(module, site)
        if self._rehearsal is not None and self._rehearsal.recorder:
            self._rehearsal.recorder.on_model(module)

    def _wake(self) -> bool:
        if self.is_over or self.loop.torch.utils.data.get_worker_info() is not None:
            return False
        self._is_awake = True
        self.journal.note("process", **describe_process(self.loop))
        self.journal.note("fact", name="mark_ns", value=measure_mark_ns())
        atexit.register(self.close)
        self._patches.on_restore(lambda: atexit.unregister(self.close))
        # Children of `multiprocessing` leave this way, without running `atexit`.
        self._patches.wrap("os:_exit", self._patches.before(lambda *_: self.close()))
        self._assignments.search()
        self._schedule.begin()
        self.journal.flush()
        self._start_ticking()
        return True

    def _on_boundary(self, completed: int) -> None:
        started_ns = self._clock.now()
        self._audit_boundary()
        if self._schedule.stage != protocol.CAPTURED and not self.is_over:
            self._advance(completed)
        if not self.is_over:
            self._probe_boundary(completed, self._schedule.stage)
            self._clock.discount(started_ns)
        if self._schedule.stage == protocol.CAPTURED and not self.is_over:
            self._on_captured()
            if not self._settings.stop and completed > _PROBED_ITERATIONS:
                self._counter.on_boundary = None  # From here on the clock runs alone.
                self.loop.thinning.is_allowed = self._rehearsal is None

    def _advance_schedule(self, completed: int) -> None:
        if completed < 2:
            self.loop.note_training_code()
        if completed == 0 or (completed == 1 and self._counter.by_hand):
            with self._clock.overhead():
                self._given.finish()
            self._schedule.note_training_loader(self._loading.latest)
            # By now the rank and the thread that trains are settled.
            self.journal.note("process", **describe_process(self.loop))
            if framework := find_framework():
                self.journal.note("fact", name="framework", value=framework)
            if not self._loading.latest:
                self._assignments.assume_loading()
        if completed < self._settings.window_start:
            self._assignments.on_warm_up(completed)
        if self._rehearsal is None:
            self._outline.on_boundary(completed)
        self._schedule.advance(completed)

    def _write_ending(self) -> None:
        if self._clock.before_call is not None:
            self._on_captured = lambda: None
            self._clock.before_call()  # The last update by hand has no call after it.
        if self._rehearsal is not None:
            self._rehearsal.on_end()
        self._audit.finish()
        self._probes.on_end()
        self._tracer.finish()
        if self.loop.device_timer is not None:
            self.loop.device_timer.finish()
        self._sampler.write()
        self.journal.note("stage", name=protocol.ENDED, time_ns=self._clock.now())
        self.journal.flush()

    def _switch_off(self) -> None:
        self.is_over = True
        clock = self._clock
        owned = clock.thread == threading.get_ident() and os.getpid() == self._pid
        clock.thread = clock.before_call = clock.recode = None
        clock.stamp, self.loop.before_side_forward = clock.now, None
        with contextlib.suppress(Exception):
            self._audit.abandon()
        if owned:
            with contextlib.suppress(Exception):
                self._tracer.abandon()

    def _lacks_py_spy(self) -> bool:
        return os.path.exists(os.path.join(self._settings.folder, protocol.NO_PY_SPY))

    def _start_ticking(self) -> None:
        if not self._is_ticking:
            self._is_ticking = True
            # Unlike `threading`'s, this thread is in no list that a script may wait on or print.
            _thread.start_new_thread(self._patches.guard(self._tick), ())

    def _tick(self) -> None:
        """Flush a few times a second, and sample in between if py-spy cannot."""
        reported = 0
        while not self.is_over:
            self._pass_time()
            if self._is_awake and not self.is_over:
                is_done = self._schedule.stage in (protocol.REHEARSING, protocol.CAPTURED)
                if not is_done and self._counter.count != reported:
                    reported = self._counter.count
                    self.journal.note("progress", iterations=reported, goal=self._schedule.goal)
                self._probes.on_tick()
                self._sampler.write()
                self.journal.flush()

    def _pass_time(self) -> None:
        samples = self._schedule.stage != protocol.CAPTURED and self._lacks_py_spy()
        if not samples and self._schedule.sampled_period != protocol.LATER:
            time.sleep(_TICK_SECONDS)
            return
        step = 1 if samples else _SAMPLES_PER_TIMED_STACK
        for number in range(0, int(_TICK_SECONDS * protocol.SAMPLES_PER_SECOND), step):
            period = self._schedule.sampled_period
            thread = self._clock.thread or threading.main_thread().ident
            if samples and period is not None and thread is not None:
                self._sampler.sample(thread, period)
            if period == protocol.LATER and number and not number % _SAMPLES_PER_TIMED_STACK:
                self._probes.take_stack()
            time.sleep(step / protocol.SAMPLES_PER_SECOND)
