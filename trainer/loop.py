"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from .console import Table, notify
from .data.loaders import Batch, fetch_batches, stop_workers
from .errors import TrainerError
from .hooks import Hooks, Progress
from .run import Run

if TYPE_CHECKING:
    from .plots import ProgressPlot

_PLOT_FILE_NAME = "progress.png"


class DivergedError(TrainerError):
    """The weights are ruined, so they must not replace a checkpoint."""


class Loop:
    def __init__(self, run: Run, hooks: Hooks) -> None:
        self._run = run
        self._config = run.config
        self._hooks = hooks
        shows_table = run.config.verbose and run.world.is_first
        self._table = Table(run.catalog.regression) if shows_table else None
        self._plot = _make_plot(run)
        self.plot_path: Path | None = None  # Set once there is a plot.
        self._batches: Iterator[Batch] | None = None
        self._saved_iteration = len(run.history)
        self._start_time = time.perf_counter() - (
            run.history[-1].elapsed_seconds if run.history else 0
        )

    def train(self) -> None:
        """Train until the last iteration, a hook's request or Ctrl-C."""
        run = self._run
        try:
            with _defer_interrupt() as interrupted:
                while len(run.history) < run.iterations:
                    progress = self._iterate()
                    wants_stop = self._hooks.end_iteration(progress) or interrupted.is_set()
                    (stop_requests,) = run.world.sum_over_ranks(wants_stop)
                    if stop_requests and progress.iteration < run.iterations:
                        self._draw(final=True)
                        self._save()
                        break
        except TrainerError as error:
            # An unreadable image should not cost the training done so far. One rank cannot save
            # alone, since the others do not know of the error.
            if run.world.size == 1 and not isinstance(error, DivergedError) and self._save():
                self._tell_how_to_resume()
            raise
        except torch.cuda.OutOfMemoryError as error:
            message = "The GPU is out of memory. Lower --batch-size and raise --accumulate."
            raise TrainerError(message) from error
        finally:
            self._batches = None  # Closed only as Python exits, the generator would print an error.
            stop_workers(run.training_loader)
            stop_workers(run.validation_loader)
            if self._plot:
                self._plot.close()
        if interrupted.is_set():
            if run.config.checkpoint:
                self._tell_how_to_resume()
            raise KeyboardInterrupt

    def _tell_how_to_resume(self) -> None:
        notify(f"Saved the training so far. To continue: --resume {self._run.checkpoint}")

    def _iterate(self) -> Progress:
        run, config, phase = self._run, self._config, self._hooks.phase
        iteration = len(run.history) + 1
        is_last = iteration == run.iterations
        learning_rate = run.find_learning_rate(iteration)

        with phase("data"):
            batches = self._fetch()
        with phase("compute"):
            loss = run.learner.update(batches, learning_rate)
        # Loss scaling skips an update that overflowed, so there it does no harm.
        if not math.isfinite(loss) and not run.learner.scaler.is_enabled():
            raise DivergedError(
                f"The loss became {loss} at iteration {iteration}. Lower --learning-rate."
            )
        run.images_done += run.images_per_iteration

        scores: dict[str, float] = {}
        try:
            if self._is_validation_due(iteration, is_last):
                with phase("validation"):
                    scores = run.learner.validate(fetch_batches(run.validation_loader))
        finally:  # The update counts, even if a validation image is unreadable.
            elapsed_seconds = time.perf_counter() - self._start_time
            progress = Progress(
                iteration, run.epoch, elapsed_seconds, learning_rate, loss, **scores
            )
            run.history.append(progress)

        if is_last or _is_due(iteration, config.plot_every):
            self._draw(final=is_last)
        always_gets_row = iteration == 1 or is_last or bool(scores)
        if self._table and (always_gets_row or _is_due(iteration, config.verbose_every)):
            with phase("logging"):
                self._table.print_row(progress)
        if is_last or _is_due(iteration, config.checkpoint_every):
            self._save()
        return progress

    def _fetch(self) -> list[Batch]:
        run = self._run
        if run.epoch_is_over:
            run.epoch, run.images_done = run.epoch + 1, 0
            if self._batches:
                next(self._batches, None)  # Let the loader see its end, as a `for` loop would.
            self._batches = None
        if self._batches is None:
            run.sampler.set_epoch(run.epoch, run.images_done)
            self._batches = fetch_batches(run.training_loader)
        return [next(self._batches) for _ in range(self._config.accumulate)]

    def _is_validation_due(self, iteration: int, is_last: bool) -> bool:
        every = self._config.validate_every
        if every is None:
            return is_last or self._run.epoch_is_over
        return every > 0 and (is_last or _is_due(iteration, every))

    def _draw(self, final: bool) -> None:
        if self._plot:
            with self._hooks.phase("plotting"):
                self._plot.draw(self._run.history, final)
            self.plot_path = self._plot.path

    def _save(self) -> bool:
        """Write a checkpoint if one is wanted and there is anything new. Say whether it did."""
        iteration = len(self._run.history)
        if not self._config.checkpoint or iteration == self._saved_iteration:
            return False
        self._saved_iteration = iteration
        with self._hooks.phase("checkpoint"):
            self._run.save()
        return True


def _is_due(iteration: int, every: int) -> bool:
    return every > 0 and iteration % every == 0


def _make_plot(run: Run) -> "ProgressPlot | None":
    config = run.config
    if not (run.output and run.world.is_first and (config.plot_every or config.final_plot)):
        return None
    from .plots import ProgressPlot  # Importing matplotlib takes half a second.

    path = run.output / _PLOT_FILE_NAME
    return ProgressPlot(path, run.iterations, run.catalog.regression, live=config.plot_every > 0)


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that no update is cut in half. A second one raises."""
    interrupted = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def note_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
