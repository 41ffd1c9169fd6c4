"""What the trainer prints: the table on stdout, and notices and progress bars on stderr."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from .hooks import Progress

_Item = TypeVar("_Item")

_HEADINGS = ("Iteration", "Epoch", " Elapsed", "Learning rate", "Training loss", "Validation loss")


def notify(message: str) -> None:
    """Print a notice, once however many ranks torchrun started."""
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr)


def list_some(items: Sequence[object], separator: str = ", ", limit: int = 5) -> str:
    shown = [str(item) for item in items[:limit]]
    if len(items) > limit:
        shown.append(f"and {len(items) - limit} more")
    return separator.join(shown)


def show_progress(items: Iterable[_Item], total: int, description: str) -> Iterable[_Item]:
    """Pass `items` through, with a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total=total, console=Console(stderr=True), transient=True)


class Table:
    """The verbose table. It prints a row at a time so that it can be piped and followed."""

    def __init__(self, regression: bool) -> None:
        self._headings = (*_HEADINGS, "Validation RMSE" if regression else "Accuracy")
        self._started = False

    def print_row(self, progress: Progress) -> None:
        if not self._started:
            self._started = True
            print("  ".join(self._headings))
        minutes, seconds = divmod(round(progress.elapsed_seconds), 60)
        cells = (
            str(progress.iteration),
            str(progress.epoch),
            f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}",
            f"{progress.learning_rate:.3g}",
            f"{progress.training_loss:.4f}",
            "" if progress.validation_loss is None else f"{progress.validation_loss:.4f}",
            format_score(progress),
        )
        row = (cell.rjust(len(head)) for cell, head in zip(cells, self._headings, strict=True))
        print("  ".join(row).rstrip(), flush=True)


def format_score(progress: Progress) -> str:
    if progress.validation_accuracy is not None:
        return f"{progress.validation_accuracy:.1%}"
    return "" if progress.validation_rmse is None else f"{progress.validation_rmse:.4g}"
