"""Names the part of loading that a sampled stack is in: read, decode, a transform or collate."""

import re

from ...inside.phases import LOADER_FILES
from ...inside.protocol import Stack

READ, DECODE, COLLATE, IDLE = "read", "decode", "collate", "idle"
WAITING = "waiting for workers"
LOADER = "the loader itself"

# (part, file, function). The innermost frame that matches decides.
_LIBRARY_PARTS = [
    (part, re.compile(file), re.compile(function))
    for part, file, function in (
        (READ, r"PIL/", r"(^|\.)(load_read|open)$"),
        (READ, r"torchvision/io/", r"read_file$"),
        (READ, r"torchvision/datasets/folder", r"pil_loader$"),
        (READ, r"/(pathlib|zipfile|tarfile|gzip|socket|ssl)|h5py/|fsspec/|lmdb/|/npyio|_npyio", ""),
        (READ, r"torch/serialization", ""),
        (DECODE, r"PIL/(ImageFile|\w+Plugin)\.py", r"(^|\.)load$"),
        (DECODE, r"torchvision/io/|torchaudio/|torchcodec/|soundfile|imageio/|decord/", ""),
        (COLLATE, r"", r"collate|Collat"),
        (WAITING, r"torch/utils/data/dataloader|torchdata/", r"_get_data$"),
    )
]
_TRANSFORM_FILES = re.compile(r"torch(vision|audio)/transforms/|albumentations/|kornia/")
# Functions that only call transforms, such as Compose's. The part is named for what they call.
_TRANSFORM_CONTAINERS = re.compile(
    r"Compose\b|Transform\.|_RandomApply|Random(Apply|Choice)\b|__call__|forward"
)
_TORCH_FILES = re.compile(r"/torch/|torchvision/datasets/")


def is_in_loader(stack: Stack) -> bool:
    return any(LOADER_FILES.search(file.replace("\\", "/")) for file, _, _ in stack)


def name_loading_part(stack: Stack, depth: int = -1) -> str:
    """Without a DataLoader in the stack, loading is the frames from `depth` on, or the last one."""
    frames = [(file.replace("\\", "/"), function) for file, _, function in stack]
    inside = [index for index, (file, _) in enumerate(frames) if LOADER_FILES.search(file)]
    frames = frames[inside[0] if inside else depth or -1 :]
    for file, function in reversed(frames):
        for part, file_pattern, function_pattern in _LIBRARY_PARTS:
            if file_pattern.search(file) and function_pattern.search(function):
                # Images open lazily, and `convert` is what decodes them.
                is_converting = function == "pil_loader" and frames[-1] != (file, function)
                return DECODE if is_converting else part

    in_transform = False
    for file, function in frames:
        is_library_transform = bool(_TRANSFORM_FILES.search(file))
        if is_library_transform and _TRANSFORM_CONTAINERS.match(function):
            in_transform = True
        elif (in_transform or is_library_transform) and not _TORCH_FILES.search(file):
            return function.partition(".")[0]

    fetch = next((index for index, (file, _) in enumerate(frames) if "_utils/fetch" in file), None)
    if fetch is None and frames and frames[0][1] == "_worker_loop":
        return IDLE
    if fetch is None and inside:
        return LOADER
    return next((name for file, name in frames[fetch:] if not _TORCH_FILES.search(file)), LOADER)
