"""Makes loaders and image folders with the trial's settings."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..guard.files import changing_argument
from ..guard.log import GuardLog
from ..patches import Function, Patches
from .names import LOADERS, READ_COPIES

_NEED_WORKERS = ("persistent_workers", "prefetch_factor")


def tweak_loaders(tweaks: dict[str, Any], patches: Patches, log: GuardLog) -> None:
    def wrap_loader(original: Function) -> Function:
        import inspect

        signature = inspect.signature(original)

        def wrapper(*args: Any, **kwargs: Any) -> None:
            data = sys.modules["torch.utils.data"]
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            wanted = dict(tweaks[LOADERS])
            # Each worker may read the whole of an iterable data set, and may not have workers.
            if isinstance(given["dataset"], data.IterableDataset) or data.get_worker_info():
                wanted.pop("num_workers", None)
            if not (given | wanted).get("num_workers"):
                wanted = {name: x for name, x in wanted.items() if name not in _NEED_WORKERS}
            if any(given.get(name) != value for name, value in wanted.items()):
                log.note_applied(LOADERS)
            given.update(wanted)
            original(*call.args, **call.kwargs)

        return wrapper

    def redirect(root: Any) -> Any:
        real = os.path.realpath(os.path.expanduser(root))
        for folder, copy in tweaks[READ_COPIES].items():
            if f"{real}/".startswith(f"{folder}/"):
                log.note_applied(READ_COPIES)
                return copy + real.removeprefix(folder)
        return root

    if LOADERS in tweaks:
        patches.wrap("torch.utils.data.dataloader:DataLoader.__init__", wrap_loader)
    if READ_COPIES in tweaks:
        path = "torchvision.datasets.folder:ImageFolder.__init__"
        patches.wrap(path, changing_argument(1, "root", redirect))
