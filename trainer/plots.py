"""The training-progress plot: a window where there is a display, else a PNG."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .files import replace_atomically
from .hooks import Progress

_INCHES = (8, 5)


class ProgressPlot:
    def __init__(self, path: Path, iterations: int, regression: bool, live: bool) -> None:
        self.path = path
        self._regression = regression
        self._window = _open_window() if live else None
        self._figure = self._window or Figure(_INCHES)
        self._figure.subplots_adjust(left=0.1, right=0.97, bottom=0.1, top=0.92, hspace=0.1)
        losses, scores = self._figure.subplots(2, sharex=True)
        (self._training,) = losses.plot([], [], linewidth=1, label="Training")
        (self._validation,) = losses.plot([], [], "o-", markersize=4, label="Validation")
        (self._score,) = scores.plot([], [], "o-", markersize=4, color="C1")
        losses.set(title="Training progress", ylabel="Loss", xlim=(0, iterations * 1.01))
        losses.legend(loc="upper right")
        scores.set(xlabel="Iteration", ylabel="Validation RMSE")
        scores.xaxis.set_major_locator(MaxNLocator(integer=True))
        if not regression:
            scores.set(ylabel="Validation accuracy", ylim=(0, 1.03))
            scores.yaxis.set_major_formatter(PercentFormatter(1))

    def draw(self, history: Sequence[Progress], final: bool) -> None:
        """Redraw the window or the PNG. The final plot always goes to the PNG."""
        self._training.set_data([p.iteration for p in history], [p.training_loss for p in history])
        validated = [p for p in history if p.validation_loss is not None]
        iterations = [p.iteration for p in validated]
        scores = [
            p.validation_rmse if self._regression else p.validation_accuracy for p in validated
        ]
        self._validation.set_data(iterations, [p.validation_loss or 0.0 for p in validated])
        self._score.set_data(iterations, [score or 0.0 for score in scores])
        for axes in self._figure.axes:
            axes.relim()
            axes.autoscale_view()

        window = self._find_open_window()
        if window:
            window.canvas.draw()
            window.canvas.flush_events()
        if final or not window:
            with replace_atomically(self.path) as partial:
                self._figure.savefig(partial, format="png")

    def close(self) -> None:
        if self._window:
            import matplotlib.pyplot as plt

            with suppress(Exception):  # A window that has gone already must not fail the run.
                plt.close(self._window)

    def _find_open_window(self) -> Figure | None:
        if self._window:
            import matplotlib.pyplot as plt

            if not plt.fignum_exists(self._window.number):
                # The user closed it. Training goes on, with the PNG.
                FigureCanvasAgg(self._window)
                self._window = None
        return self._window


def _open_window() -> Figure | None:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform not in ("darwin", "win32") and not has_display:
        return None
    import matplotlib.pyplot as plt

    try:
        figure = plt.figure(figsize=_INCHES)
    except Exception:  # No toolkit, or a display that does not answer; each has its own error.
        return None
    if figure.canvas.required_interactive_framework is None:
        plt.close(figure)
        return None
    figure.show()
    return figure
