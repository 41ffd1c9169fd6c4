"""The reference trainer and data preparation.

Names are imported on first use, so that `prepare` and the command line work without torch.
"""

import importlib
from typing import TYPE_CHECKING

from .errors import TrainerError

if TYPE_CHECKING:
    from .config import TrainConfig
    from .data.preparation import PrepareResult, prepare
    from .hooks import Hook, Progress
    from .training import TrainResult, train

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

_MODULES = {
    "Hook": "hooks",
    "PrepareResult": "data.preparation",
    "Progress": "hooks",
    "TrainConfig": "config",
    "TrainResult": "training",
    "prepare": "data.preparation",
    "train": "training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
