"""Callbacks into the training loop."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One finished iteration. Counts start at 1, and carry on after a resume.

    The validation figures are None unless this iteration validated. A classifier has an accuracy
    (0 to 1); a regression has a root mean squared error in the targets' own units.
    """

    iteration: int
    epoch: int
    elapsed_seconds: float
    learning_rate: float
    training_loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    validation_rmse: float | None = None


class Hook:
    """Override what you need. Any object with some of these methods serves as well.

    Under torchrun each rank calls its own hooks, and a stop from one stops them all.
    """

    def on_train_start(self) -> None:
        """Called first, before the data is scanned and the model is built."""

    def on_train_end(self) -> None:
        """Called last, also after an exception."""

    def on_phase_start(self, phase: str) -> None:
        """`phase` is data, compute, validation, plotting, logging or checkpoint. None nest."""

    def on_phase_end(self, phase: str) -> None:
        """Called for every `on_phase_start`, also after an exception."""

    def on_iteration_end(self, progress: Progress) -> bool | None:
        """Called after the iteration's validation, plot, log and checkpoint. True ends training."""
        return None


class Hooks:
    """Calls several hooks: starts in order, and ends in reverse."""

    def __init__(self, hooks: Iterable[object]) -> None:
        self._hooks = list(hooks)

    @contextmanager
    def training(self) -> Iterator[None]:
        with ExitStack() as ends:
            for hook in self._hooks:
                ends.callback(_find_method(hook, "on_train_end"))
                _find_method(hook, "on_train_start")()
            yield

    @contextmanager
    def phase(self, phase: str) -> Iterator[None]:
        with ExitStack() as ends:
            for hook in self._hooks:
                _find_method(hook, "on_phase_start")(phase)
                ends.callback(_find_method(hook, "on_phase_end"), phase)
            yield

    def end_iteration(self, progress: Progress) -> bool:
        """Tell every hook, and return whether any asked to stop."""
        answers = [_find_method(hook, "on_iteration_end")(progress) for hook in self._hooks]
        return any(answers)


def _find_method(hook: object, name: str) -> Callable[..., object]:
    return getattr(hook, name, lambda *_: None)
