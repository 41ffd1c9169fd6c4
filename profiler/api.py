"""Profiling from inside a script or a notebook."""

import functools
import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, ClassVar

from .errors import ProfilerError
from .inside.marks.assignments import Phase
from .inside.ptrace import allow_ptrace
from .inside.session import Session
from .launch.monitor import Monitor, notify
from .launch.options import DEFAULT_WINDOW, Options, parse_window
from .store.folder import REPORT, create_run, default_folder

if TYPE_CHECKING:
    from .analysis.schema import Report


class _StopBlock(BaseException):
    """Leaves the `with` block. Like KeyboardInterrupt, it passes through `except Exception`."""


class Profile:
    """What `profile` returns. After the block, `report` holds the result and `folder` the run."""

    _active: ClassVar["Profile | None"] = None

    def __init__(
        self, output: str | os.PathLike[str] | None, options: Options, *, leaves_block: bool
    ) -> None:
        # The script may change its working directory, as Hydra does.
        self.folder = Path(default_folder() if output is None else output).absolute()
        self.report: Report | None = None
        self._options = options
        self._leaves_block = leaves_block
        self._is_stopping = False
        self._session: Session | None = None
        self._monitor: Monitor | None = None
        self._is_over = threading.Event()
        self._poller = threading.Thread(target=self._poll_until_over, name="trainprof", daemon=True)

    def step(self) -> None:
        """End an iteration here. Once this is called, updates no longer divide the run."""
        if self._session is not None and self._session.loop.owns_thread(trains=True):
            self._session.loop.counter.step()

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Put a block in a phase. Any name that is not a phase's becomes a part of `other`."""
        return nullcontext() if self._session is None else Phase(self._session.loop, name)

    def __enter__(self) -> "Profile":
        if Profile._active is not None or self._is_over.is_set():
            raise ProfilerError(
                "Profiles cannot be nested or reused. Call profile() for each block."
            )
        try:
            import torch
        except ImportError as error:
            raise ProfilerError(
                "PyTorch is not installed here. Run `pip install torch`."
            ) from error

        # Under `trainprof run` the process is patched already, and the marks go to that run.
        self._session = getattr(sys.modules.get("_trainprof_inside.injection"), "current", None)
        if self._session is not None:
            notify("`trainprof run` is recording, so profile() adds its marks and writes no run.")
        else:
            create_run(self.folder)
            self._monitor = Monitor(self.folder, sys.argv, self._options)
            allow_ptrace(os.getpid())
            self._monitor.sample_setup(os.getpid())
            self._poller.start()
            self._session = Session(torch, self._monitor.settings, self._on_captured)
            self._session.install()
            self._session.loop.owns_thread(trains=True)
        Profile._active = self
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        Profile._active = None
        self._is_over.set()
        session, self._session = self._session, None
        if session is None or self._monitor is None:
            return False
        session.close()
        session.restore()
        self._poller.join()
        exit_code = _exit_code_after(error)
        self._monitor.finish(exit_code, self._is_stopping, isinstance(error, KeyboardInterrupt))
        allow_ptrace(0)
        self._write_reports()
        return isinstance(error, _StopBlock)

    def _repr_html_(self) -> str | None:
        from trainprof.reports.pages.html import embed

        return embed((self.folder / REPORT).read_text("utf-8")) if self.report else None

    def _on_captured(self) -> None:
        self._is_stopping = self._options.stop
        if self._is_stopping and self._leaves_block:
            raise _StopBlock

    def _poll_until_over(self) -> None:
        assert self._monitor is not None
        while not self._is_over.wait(self._monitor.poll_seconds):
            self._monitor.poll()

    def _write_reports(self) -> None:
        from trainprof.reports.terminal import print_summary

        from .workflows import analyse_folder, write_reports

        try:
            analysis = analyse_folder(self.folder)
            self.report = analysis.report
            write_page = functools.partial(write_reports, self.folder, analysis)
            print_summary(analysis.report, self.folder, sys.stderr, write_page)
        except Exception as error:  # The script must go on: it may still have to save its model.
            notify(str(error))


def profile(
    output: str | os.PathLike[str] | None = None,
    *,
    window: str = DEFAULT_WINDOW,
    stop: bool = False,
    trace: bool | None = None,
    source: bool = True,
    keep_text: bool = False,
) -> Profile:
    """Profile the training inside a `with` block, as `trainprof run` does a whole command.

    With `stop`, the block is left once capture is done, and the code after it runs.
    """
    options = Options(parse_window(window), stop, trace, source, keep_text=keep_text)
    return Profile(output, options, leaves_block=True)


class ProfilerHook:
    """Profiles a trainer that calls hooks, such as `trainprof.trainer`. Options as `profile`."""

    def __init__(
        self,
        output: str | os.PathLike[str] | None = None,
        *,
        window: str = DEFAULT_WINDOW,
        stop: bool = False,
        trace: bool | None = None,
        source: bool = True,
        keep_text: bool = False,
    ) -> None:
        options = Options(parse_window(window), stop, trace, source, keep_text=keep_text)
        self.profile = Profile(output, options, leaves_block=False)
        self._phases: list[AbstractContextManager[None]] = []

    def on_train_start(self) -> None:
        self.profile.__enter__()

    def on_phase_start(self, phase: str) -> None:
        self._phases.append(self.profile.phase(phase))
        self._phases[-1].__enter__()

    def on_phase_end(self, phase: str) -> None:
        self._phases.pop().__exit__(None, None, None)

    def on_iteration_end(self, progress: object) -> bool:
        self.profile.step()
        return self.profile._is_stopping

    def on_train_end(self) -> None:
        if Profile._active is self.profile:
            self.profile.__exit__(*sys.exc_info())


def _exit_code_after(error: BaseException | None) -> int:
    """The exit code that the process would have if the block were the whole script."""
    if error is None or isinstance(error, _StopBlock):
        return 0
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    return 130 if isinstance(error, KeyboardInterrupt) else 1
