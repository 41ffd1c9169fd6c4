"""Describes the process that trains. Reports get shared, so this is a short, fixed list."""

from __future__ import annotations

import os
import platform
import sys
import sysconfig
import threading
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ..frames import OWN_FOLDER
from ..hiding.command import hide_value
from ..marks.loop import Loop

# A run that does not say which variables it looked for looked for these.
FIRST_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTORCH_CUDA_ALLOC_CONF",
)
_VARIABLES = (*FIRST_VARIABLES, "GLIBC_TUNABLES", "LD_PRELOAD", "MALLOC_*", "PYTORCH_ALLOC_CONF")


def is_watched(variable: str, patterns: Iterable[str] = _VARIABLES) -> bool:
    return any(fnmatchcase(variable, pattern) for pattern in patterns)


def describe_process(loop: Loop) -> dict[str, object]:
    torch = loop.torch
    rank, world_size = _integer("RANK"), _integer("WORLD_SIZE")
    if loop.is_distributed:
        rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    elif rank is None:
        rank, world_size = _integer("SLURM_PROCID"), _integer("SLURM_STEP_NUM_TASKS")
    # With this, a comparison can tell a variable that was not set from one that was not recorded.
    loop.clock.journal.note("fact", name="watched_variables", value=_VARIABLES)
    if cells := _number_cells():
        loop.clock.journal.note("fact", name="cells", value=cells)
    return {
        "pid": os.getpid(),
        "thread_id": threading.get_native_id(),
        "rank": rank,
        "world_size": world_size,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torch_threads": torch.get_num_threads(),
        "variables": {
            name: value if loop.clock.journal.keep_text else hide_value(name, value)
            for name, value in sorted(os.environ.items())
            if is_watched(name)
        },
        "capture_folder": OWN_FOLDER,
        "library_folders": list_library_folders(loop),
        "main_file": getattr(sys.modules.get("__main__"), "__file__", None),
    }


def list_library_folders(loop: Loop) -> list[str]:
    """Besides site-packages. The scripts that packages install, such as `yolo`, are theirs too."""
    paths = sysconfig.get_paths()
    return [paths["stdlib"], paths["scripts"], os.path.dirname(loop.torch.__file__)]


def _number_cells() -> dict[str, int]:
    """In a notebook, the number of the cell behind each of its temporary files."""
    try:
        numbers = sys.modules["IPython"].get_ipython().compile._filename_map
        return {str(file): int(number) for file, number in numbers.items()}
    except (KeyError, AttributeError, TypeError):
        return {}


def _integer(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
