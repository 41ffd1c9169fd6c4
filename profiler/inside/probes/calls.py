"""Notes where the user's code makes the calls that a fix may have to change."""

from __future__ import annotations

import functools
import sys
import weakref
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from .. import frames
from ..marks.frameworks import LIGHTNINGS
from ..marks.loop import Loop

_TRANSFORMS = ("transforms.transforms", "transforms.v2._geometry")
# (name, function, the attributes to note of its first argument once it has returned)
_CALLS = (
    ("DataLoader", "torch.utils.data.dataloader:DataLoader.__init__", ""),
    ("Optimizer", "torch.optim.optimizer:Optimizer.__init__", ""),
    (
        "Embedding",
        "torch.nn.modules.sparse:Embedding.__init__",
        "num_embeddings embedding_dim sparse",
    ),
    ("DataParallel", "torch.nn.parallel.data_parallel:DataParallel.__init__", ""),
    ("load_state_dict", "torch.nn.modules.module:Module.load_state_dict", ""),
    ("detect_anomaly", "torch.autograd.anomaly_mode:detect_anomaly.__init__", ""),
    ("detect_anomaly", "torch.autograd.anomaly_mode:set_detect_anomaly.__init__", ""),
    ("set_num_threads", "torch:set_num_threads", ""),
    ("tokenizer", "transformers.tokenization_utils_base:PreTrainedTokenizerBase.__call__", ""),
    ("Trainer", "transformers.trainer:Trainer.__init__", ""),
    (
        "TrainingArguments",
        "transformers.training_args:TrainingArguments.__post_init__",
        "load_best_model_at_end train_sampling_strategy eval_strategy evaluation_strategy",
    ),
    (
        "gradient_checkpointing_enable",
        "transformers.modeling_utils:PreTrainedModel.gradient_checkpointing_enable",
        "",
    ),
    ("Accelerator", "accelerate.accelerator:Accelerator.__init__", ""),
    *(("Trainer", f"{each}.trainer.trainer:Trainer.__init__", "") for each in LIGHTNINGS),
    *(
        (name, f"{each}.callbacks.{module}:{name}.__init__", "")
        for name, module in (
            ("ModelCheckpoint", "model_checkpoint"),
            ("TQDMProgressBar", "progress.tqdm_progress"),
        )
        for each in LIGHTNINGS
    ),
    *(
        (name, f"torchvision.{module}:{name}.__init__", "")
        for name in ("Resize", "RandomResizedCrop")
        for module in _TRANSFORMS
    ),
)
_OPTIONS = ("fused", "foreach", "momentum", "weight_decay", "differentiable")  # an optimizer's
_MOST_PLACES = 16  # for each name

_is_user_file = functools.cache(frames.is_user_file)


class CallProbe:
    """Each place gets one `calls` fact: the name, the user's innermost frame, and some details."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._noted: dict[str, set[object]] = {}
        self._loaders: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._datasets: dict[int, Any] = {}
        self._opened: list[weakref.ref[Any]] = []

    def install(self) -> None:
        for name, path, attributes in _CALLS:
            note = functools.partial(self._note, name, attributes.split())
            self._loop.patches.wrap(path, self._loop.patches.after(note, self._loop.is_compiling))

    def note_loader(self, loader: Any, site: int) -> None:
        """A framework may have rebuilt the user's loader around the same data set."""
        first = self._datasets.get(id(loader.dataset))
        own = self._loaders.get(loader) if type(loader).__module__.startswith("torch") else None
        value = {"frame": own or first, "dataset": self._number(loader.dataset)}
        self._loop.clock.journal.note("fact", name=f"built:{site}", value=value)

    def _number(self, dataset: Any) -> int:
        """An id is not enough: that of a data set which was freed is given out again."""
        for number, known in enumerate(self._opened):
            if known() is dataset:
                return number
        try:
            self._opened.append(weakref.ref(dataset))
        except TypeError:  # a list, say
            return id(dataset)
        return len(self._opened) - 1

    def _note(
        self, name: str, attributes: list[str], _result: object, made: Any = None, *_: object
    ) -> None:
        caller = find_user_frame()
        if caller is None:
            return
        frame = describe_frame(caller)
        details = {each: _read_plain(getattr(made, "__dict__", {}), each) for each in attributes}
        if name == "DataLoader":
            iterable = self._loop.torch.utils.data.IterableDataset
            details["is_iterable"] = isinstance(made.dataset, iterable)
            if type(made).__hash__ is not None:
                self._loaders[made] = frame
            if len(self._datasets) < _MOST_PLACES**2:
                self._datasets.setdefault(id(made.dataset), frame)
        if name == "set_num_threads":
            details["count"] = made if type(made) is int else None
        if name == "Optimizer":
            details = {x: _read_plain(made.defaults, x) for x in _OPTIONS if x in made.defaults}
            details["kind"] = f"{type(made).__module__}.{type(made).__name__}"
        noted = self._noted.setdefault(name, set())
        key = frame, *details.values()
        if key not in noted and len(noted) < _MOST_PLACES:
            noted.add(key)
            value = {"name": name, "frame": frame, "details": details}
            self._loop.clock.journal.note("fact", name="calls", value=value)


def find_user_frame() -> FrameType | None:
    walk = frames.walk(sys._getframe(1))
    return next((each for each in walk if _is_user_file(each.f_code.co_filename)), None)


def describe_frame(frame: FrameType) -> tuple[str, int, str]:
    return frame.f_code.co_filename, frame.f_lineno or 0, frames.function_name(frame.f_code)


def _read_plain(values: dict[str, Any], name: str) -> object:
    """A number or a switch. Of text, which could be a secret, only that it is there."""
    value = values.get(name)
    return value if isinstance(value, (int, float, type(None))) else True
