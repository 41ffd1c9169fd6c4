"""The types of the facts that the probes note. One that does not fit its type counts as absent."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ..inside.protocol import Stack

T = TypeVar("T")


class Resize(Struct, frozen=True):
    name: str
    sides: list[int]  # what it makes: the height and width, or the shorter side alone
    size: int  # the least at which images could be stored for it
    keep_aspect: bool
    crop_area: float | None = None  # the mean share of the image that a random crop takes


class Fetches(Struct, frozen=True):
    """`fetches:SITE`: a loader's fetches in the training thread, estimated from some of them."""

    seconds: float
    cpu_seconds: float
    queued_seconds: float | None  # ready to run, but without a core
    files: list[str] = []
    resize: Resize | None = None


class Records(Struct, frozen=True):
    """A data set's largest container of Python objects."""

    holder: str  # the class
    name: str  # its attribute
    count: int
    bytes: int  # an estimate


class Dataset(Struct, frozen=True):
    """`loader:SITE`."""

    package: str = ""
    transforms: list[str] = []
    root: str | None = None
    resize: Resize | None = None
    crops_first: bool = False  # in pixels, so that smaller files would give other inputs
    files: list[str] = []
    kind: str = ""  # the class of the innermost data set
    wrappers: list[str] = []  # the classes of those around it
    arrays: list[str] = []  # its attributes that are tensors or NumPy arrays in memory
    records: Records | None = None


class Text(Struct, frozen=True):
    """`text`: how the batches of tokens come."""

    has_mask: bool = False  # by the names `input_ids` and `attention_mask`
    is_fetched: bool = False  # from a loader, and not tokenized in the loop


class TorchSettings(Struct, frozen=True):
    threads: int
    cudnn_benchmark: bool


class Graphs(Struct, frozen=True):
    """Of the autograd graphs of earlier iterations, how many were watched and are still alive."""

    watched: int
    alive: int


class Figures(Struct, frozen=True):
    open: int
    rises: int  # iterations in which more were open than ever before
    stack: Stack


class Failure(Struct, frozen=True):
    """`out_of_memory`."""

    message: str
    stack: Stack


class ModuleCalls(Struct, frozen=True):
    """`modules`."""

    modules: list[tuple[str, str, str, int]]  # name, class, file and line of `forward`
    calls: list[tuple[int, int, int, int, int]]  # module, start, end, sequence numbers at both
    lines: list[tuple[str, int, str] | None] = []  # for each module, the user's that calls it


class LineEvents(Struct, frozen=True):
    """`lines`: the user's lines as they ran under the trace. Each lasts until the next."""

    places: list[tuple[str, int, str]]
    events: list[tuple[int, int, int, bool]]  # place, time, sequence number, whether it begins
    end_ns: int


class Interpreter(Struct, frozen=True):
    """`interpreter`: the Python that trained."""

    executable: str
    paths: list[str]  # where its torch and its other packages are
    threads: int


class Call(Struct, frozen=True):
    """`calls`: a place from which the user's code reached a function that a fix may concern."""

    name: str
    frame: tuple[str, int, str]
    details: dict[str, Any] = {}


class Declared(Struct, frozen=True):
    """A setting as a parser or the environment gave it. `inside/probes/given.py` has the kinds."""

    kind: str
    name: str
    value: Any
    words: tuple[str, ...] = ()  # its spellings on the command line


class Given(Struct, frozen=True):
    """`given`: the settings that the script loaded, and the files that may hold more, in order."""

    settings: list[Declared] = []
    files: list[str] = []


class Built(Struct, frozen=True):
    """`built:SITE`: where a loader was made."""

    frame: tuple[str, int, str] | None
    dataset: int  # tells one data set from another


def convert_fact(value: object, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return None


def read_datasets(facts: dict[str, Any]) -> dict[int, Dataset]:
    """By fetch site. What the fetches were seen to do fills in what the attributes did not say."""
    datasets = {}
    for name, value in facts.items():
        kind, _, site = name.partition(":")
        if kind == "loader" and site.isdecimal() and (dataset := convert_fact(value, Dataset)):
            seen = convert_fact(facts.get(f"fetches:{site}"), Fetches) or Fetches(0, 0, None)
            datasets[int(site)] = msgspec.structs.replace(
                dataset,
                files=dataset.files or seen.files,
                resize=None if dataset.crops_first else dataset.resize or seen.resize,
            )
    return datasets
