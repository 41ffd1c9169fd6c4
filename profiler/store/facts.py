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


class ObjectContainer(Struct, frozen=True):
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
    records: ObjectContainer | None = None


class TokenBatches(Struct, frozen=True):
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


class MemoryFailure(Struct, frozen=True):
    """`out_of_memory`."""

    message: str
    stack: Stack


class HeldTensors(Struct, frozen=True):
    """`held`: tensors that were alive as the memory ran out."""

    place: tuple[str, int, str] | None
    kind: str
    layer: str | None
    is_loss: bool
    bytes: int
    shape: list[int]  # of the largest
    dtype: str


class DeviceCache(Struct, frozen=True):
    """`device_cache`: as the trace ended."""

    cached_bytes: int  # reserved by the allocator, and not handed out
    fragmented_bytes: int  # of those, between blocks that are in use
    outside_bytes: int  # the context, and other processes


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


class AuditSite(Struct, frozen=True):
    kind: str  # line, function, module or operator
    name: str
    place: tuple[str, int, str]  # the user's line that holds it, or that calls it
    settings: dict[str, Any] = {}  # a library function's numbers and switches


class AuditStep(Struct, frozen=True, array_like=True):
    site: int
    start_ns: int
    end_ns: int
    net_ns: int  # without the audit's own time
    given: int | None  # Equal values have equal numbers. None is unknown.
    made: int | None
    bytes: int
    shape: list[int]
    has_gradient: bool
    length: int  # of an input that is the last call's with one more item; else 0
    distinct: float  # the share of a module's rows that are no copies of others


class AuditOperator(Struct, frozen=True, array_like=True):
    number: int
    site: int  # -1 for a reader that was not watched
    start_ns: int
    net_ns: int
    role: str  # `inside/audit/roles.py` lists them
    value_share: float  # of its input, that it reads
    row_share: float
    inputs: list[tuple[int, int, int]]  # the maker's number, its position, its number of values
    values: int  # of its result
    bytes: int
    given_bytes: int
    is_trained_on: bool | None  # None without a gradient, or if no backward pass followed


class AuditTurn(Struct, frozen=True):
    kind: str  # training, side or loading
    start_ns: int
    end_ns: int
    net_ns: int
    indices: int | None
    result: int | None
    sample_bytes: int
    steps: list[AuditStep]
    operators: list[AuditOperator]


class Audit(Struct, frozen=True):
    """`audit`: one for training, and one for a pass beside it."""

    sites: list[AuditSite]
    turns: list[AuditTurn]
    is_replayed: bool


class GradientSyncs(Struct, frozen=True):
    """`gradient_syncs`: how DistributedDataParallel exchanged gradients for one update."""

    exchanges: int
    bytes: int  # in each
    bucket_bytes: int
    finds_unused: bool
    has_unused: bool
    has_hook: bool


class Recompile(Struct, frozen=True):
    """`recompiles`."""

    place: tuple[str, int, str]
    guard: str  # that failed
    seconds: float
    is_refused: bool  # The limit was reached, so the function runs uncompiled from here on.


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


class LoadedSetting(Struct, frozen=True):
    """A setting as a parser or the environment gave it. `inside/probes/given.py` has the kinds."""

    kind: str
    name: str
    value: Any
    words: tuple[str, ...] = ()  # its spellings on the command line


class LoadedSettings(Struct, frozen=True):
    """`given`: the settings that the script loaded, and the files that may hold more, in order."""

    settings: list[LoadedSetting] = []
    files: list[str] = []


class LoaderOrigin(Struct, frozen=True):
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
