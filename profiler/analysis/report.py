"""The analysed run, field for field as `trainprof report --json` prints it.

What was not measured is None, never 0.
"""

from msgspec import Struct

from ..store.records import CAPTURED, Caution, Machine
from ..traces import Kernel, Operator
from .findings import Finding, Plan
from .resources import Memory, ModuleTime, Verdict

FORMAT = 1


class PhaseTime(Struct, frozen=True):
    seconds: float | None
    share: float | None  # of 1
    occurrences: int | None  # the iterations that it happened in
    parts: dict[str, float]  # seconds


class Split(Struct, frozen=True):
    iterations: int
    seconds: float
    phases: dict[str, PhaseTime]


class Window(Split, frozen=True):
    """The iterations after `start`, through `stop`."""

    start: int
    stop: int


class Occasions(Struct, frozen=True):
    """A phase that comes now and then, over all iterations."""

    times: int
    every: int | None  # iterations, where it keeps to a schedule
    each_seconds: float | None


class Line(Struct, frozen=True):
    """A line of the user's, with the time spent on it and in the libraries that it called."""

    where: str
    function: str
    source: str | None
    seconds: float


class Device(Struct, frozen=True):
    """Over the traced iterations. Without a trace only the name is known."""

    name: str | None
    busy_seconds: float | None = None
    span_seconds: float | None = None  # from its first work to its last
    idle_seconds: float | None = None
    idle_seconds_by_phase: dict[str, float] | None = None  # by the host phase that caused it
    hidden_loader_seconds: float | None = None  # loading while the device still had work
    communication_seconds: float | None = None


class Rank(Struct, frozen=True):
    rank: int
    host: str | None
    iterations: int
    communication_seconds: float | None  # waiting for other ranks, in the window
    window: Window


class Instruments(Struct, frozen=True):
    """What the instruments recorded, and what they cost."""

    samples: int
    dropped_samples: int
    traced_iterations: int  # left out of every phase figure
    own_seconds: float  # the profiler's pauses, which are in no phase


class Environment(Struct, frozen=True):
    command: list[str]
    directory: str
    created: str
    machine: Machine
    python: str | None
    torch: str | None
    torch_threads: int | None
    devices: list[str]
    variables: dict[str, str]


class Report(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    origin: str = CAPTURED  # run; trace, if imported; attach, if estimated from stacks alone
    complete: bool
    exit_code: int | None
    iterations: int
    setup_seconds: float | None
    window: Window
    whole_run: Split
    occasions: dict[str, Occasions]  # validation, plotting, logging and checkpoint, if seen
    device: Device | None = None
    ranks: list[Rank]
    findings: list[Finding] = []
    plan: Plan | None = None
    verdict: Verdict | None = None
    warnings: list[Caution]
    lines: dict[str, list[Line]]  # the hottest in each phase of the window, and in `setup`
    operators: list[Operator] | None  # over the traced iterations
    kernels: list[Kernel] | None = None
    modules: list[ModuleTime] | None
    memory: Memory | None
    instruments: Instruments
    environment: Environment
