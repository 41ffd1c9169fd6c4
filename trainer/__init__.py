"""The reference trainer and data preparation. Importing it loads neither torch nor Pillow."""

from typing import TYPE_CHECKING

from .config import TrainConfig
from .errors import TrainerError
from .hooks import Hook, Progress
from .training import TrainResult, train

if TYPE_CHECKING:
    from .data.preparation import PrepareResult, prepare

__all__ = [
    "Hook",
    "PrepareResult",
    "Progress",
    "TrainConfig",
    "TrainResult",
    "TrainerError",
    "prepare",
    "train",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .data import preparation

    return getattr(preparation, name)


def __dir__() -> list[str]:
    return list(__all__)
