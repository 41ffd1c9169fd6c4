"""The phases of an iteration, and the names by which code is known to belong to one."""

from __future__ import annotations

import functools
import re

PHASES = ("data", "compute", "validation", "plotting", "logging", "checkpoint", "other")
# These claim their time wherever it falls, inside validation too.
CLAIMS = ("plotting", "logging", "checkpoint")
# Every iteration pays for the first group. The second comes now and then.
STEADY = ("data", "compute", "other")
OCCASIONAL = ("validation", *CLAIMS)
# These interrupt training. Logging is left out, since many loops log in every step.
BETWEEN_STEPS = ("validation", "plotting", "checkpoint")

LOADER_FILES = re.compile(r"torch/utils/data/|torchdata/stateful_dataloader/")
NAMES_OF_LOADING = re.compile(r"batch|load|fetch|sample|data|read|next", re.IGNORECASE)

# Where no clock ran, a library's frames tell the phase: (phase, part, pattern for `file:function`).
# An earlier row comes first. The patterns also fit a trace's `file(line): function`.
LIBRARY_FRAMES = [
    (phase, part, re.compile(pattern))
    for phase, part, pattern in (
        ("plotting", "", r"(^|/)(matplotlib|seaborn)/|torchvision/utils|add_(figure|images?)$"),
        ("checkpoint", "", r"torch/serialization.*save$|safetensors/.*save|save_checkpoint$"),
        ("data", "", LOADER_FILES.pattern),
        ("compute", "communication", r"torch/distributed/distributed_c10d"),
        ("logging", "", r"^<built-in function print>|(^|/)(logging/__init__|rich/console)"),
        ("logging", "", r"(^|/)(tensorboardX?|wandb|mlflow/tracking|loguru)/"),
        ("logging", "", r"(^|/)tqdm/.*\b(refresh|update|write|set_postfix|set_description|close)$"),
        ("compute", "backward", r"torch/autograd/.*\b(backward|grad)$"),
        ("compute", "forward", r"torch/nn/(functional|modules/module.*_call_impl$)"),
        ("compute", "optimizer", r"torch/optim/(?!lr_scheduler).*(wrapper|step|zero_grad)$"),
    )
]

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_VALIDATION_WORD = re.compile(r"val|valid(at.+)?|eval.*|test(s|ing)?|scor(es?|ing)")


@functools.lru_cache(maxsize=1024)
def is_validation_name(function: str) -> bool:
    """Whether a word of the name says so, as in `run_eval` or `Validator.run` but not `value`."""
    words = [each.lower() for each in _WORDS.findall(function)]
    return words[-2:] == ["estimate", "loss"] or any(map(_VALIDATION_WORD.fullmatch, words))


def find_library_phase(file: str, function: str) -> tuple[str, str] | None:
    """The phase and the part that one frame shows, if it does."""
    frame = f"{file}:{function}".replace("\\", "/")
    return next(((phase, part) for phase, part, sign in LIBRARY_FRAMES if sign.search(frame)), None)
