"""The analysed run, field for field as `trainprof report --json` prints it.

What was not measured is None, never 0.
"""

from typing import Any

from msgspec import Struct

from ..store.facts import DeviceCache
from ..store.records import CAPTURED, Machine, ReportWarning
from ..traces import Kernel, Operator

FORMAT = 1


class Ratio(Struct, frozen=True):
    """A speed-up with its range. Above 1 is faster."""

    value: float
    low: float
    high: float


class Finding(Struct, frozen=True):
    """`title`, `evidence`, `action` and `trade_off` are plain sentences. `fix` is to be pasted."""

    id: str
    title: str
    where: str | None  # the user's own file:line
    evidence: str
    fix: str  # lines of Python or of shell, with `#` comments
    params: dict[str, Any]
    speedup: Ratio | None  # of the training loop; None where no sound prediction exists
    action: str = ""  # the fix in one sentence
    trade_off: str | None = None
    seconds_per_start: float | None = None  # gained before the first iteration
    saved_bytes: int | None = None  # of memory, over the iterations recorded
    key: str = ""  # tells apart the places at which one id is reported, and survives an edit
    # These two hold only an edit that cannot change results.
    patch: str | None = None  # the fix as a unified diff, for `git apply -p0`
    command: list[str] | None = None  # the command to run, if the fix changes it
    tune: list[str] | None = None  # the command that proves any other edit
    settings: list[str] = []  # where the user keeps the values that the fix changes


class Plan(Struct, frozen=True):
    """The findings that can be followed together, with no second counted twice."""

    findings: list[str]
    speedup: Ratio
    seconds_per_start: float | None = None
    patch: str | None = None
    command: list[str] = []  # to run after the patch
    tune: list[str] | None = None  # the command that proves the edits that these two leave out
    job_seconds: float | None = None  # the whole job with it, where there is a forecast


class Footprint(Struct, frozen=True):
    """The memory of the process, of its workers together, or of the device."""

    peak_bytes: int
    growth_bytes_per_iteration: float | None  # the trend after warm-up; None in too short a run
    peak_phase: str | None  # a phase, or `setup`
    peak_iteration: int | None  # 0 is the setup
    limit_bytes: int | None  # the machine's, the container's or the device's


class MemorySplit(Struct, frozen=True):
    """What training holds, on the device if there is one."""

    parameters_bytes: int | None  # with the buffers
    gradients_bytes: int | None
    optimizer_bytes: int | None
    activations_bytes: int | None  # saved by one batch's forward pass for its backward pass


class PeakLine(Struct, frozen=True):
    """The tensors of one kind that one line made."""

    where: str | None
    kind: str  # weight, gradient, optimizer state, saved for backward, temporary or unexplained
    bytes: int
    layer: str | None = None  # These three are of the largest.
    shape: list[int] | None = None
    dtype: str | None = None
    tensors: int | None = None


class CardFit(Struct, frozen=True):
    memory_bytes: int
    largest_batch: int


class Fit(Struct, frozen=True):
    """The peak is `fixed_bytes + bytes_per_sample * batch`: the device's, or else the process's."""

    fixed_bytes: int
    bytes_per_sample: int
    largest_batch: Ratio
    batch_size: int  # of this run
    cards: list[CardFit]


class MemoryCure(Struct, frozen=True):
    id: str
    action: str
    saved_bytes: int


class OutOfMemory(Struct, frozen=True):
    memory: str  # `device` or `host`
    phase: str | None  # a phase, or `setup`
    part: str | None  # of the phase, such as forward
    iteration: int  # the one under way; 0 is the setup
    where: str | None
    source: str | None  # the text of that line
    requested_bytes: int | None
    message: str  # all of the above, in a sentence or two
    cures: list[MemoryCure] = []


class Memory(Struct, frozen=True):
    process: Footprint | None
    workers: Footprint | None
    device: Footprint | None
    split: MemorySplit
    out_of_memory: OutOfMemory | None
    peak_lines: list[PeakLine] | None = None  # of a traced iteration, or as the memory ran out
    fit: Fit | None = None
    cache: DeviceCache | None = None


class OperatorWork(Struct, frozen=True):
    """One of the main operators of a layer, per traced iteration."""

    name: str
    shapes: str | None  # of the inputs on which it spent longest, as `32x128, 128x10`
    calls: float
    seconds: float  # on the device, if there is one


class ModuleTime(Struct, frozen=True):
    """One module's training passes, per traced iteration. Tracing slows them: trust the shares.

    The report lists modules by falling `share`.
    """

    name: str  # its path in the model, as `layer1.0.conv1`; the class, for the model itself
    kind: str  # its class
    where: str | None  # its `forward`, if that is the user's own code
    calls: float
    forward_seconds: float  # without the modules that it calls
    backward_seconds: float | None  # likewise
    total_seconds: float  # forward and backward, with the modules that it calls
    share: float  # of all modules' time, for its own forward and backward
    operators: float  # those that its own forward called
    operator_seconds: float = 0.0  # in those operators; the rest of its forward is Python
    caller: str | None = None  # the name of the module that calls it
    line: str | None = None  # `where`, or the user's line that calls it, or a library's
    device_seconds: float | None = None  # of the kernels of its own forward and backward
    total_device_seconds: float | None = None
    flops: float | None = None  # of its own forward and backward
    total_flops: float | None = None
    share_of_peak: float | None = None  # None too if it multiplies no matrices
    main_operators: list[OperatorWork] = []


class ModuleKind(Struct, frozen=True):
    """All modules of one class, per traced iteration, without the modules that they call."""

    kind: str
    modules: int
    line: str | None  # that of the one that takes longest
    seconds: float  # forward and backward; on the device, if there is one
    share: float  # of compute
    flops: float | None
    share_of_peak: float | None
    main_operators: list[OperatorWork]


class Verdict(Struct, frozen=True):
    """What limits the loop's speed, and what its compute consists of."""

    bound: str  # the largest phase of the whole run
    is_healthy: bool  # compute-bound, with no finding
    summary: str  # a sentence or two
    compute_parts: dict[str, float]  # forward, backward, ...: shares of compute, largest first
    compute_operators: dict[str, float]  # convolution, matrix products, ...: likewise; may be empty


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


class Callee(Struct, frozen=True):
    """A framework's function, with the time spent in it and in torch beneath it."""

    function: str
    file: str
    seconds: float


class Line(Struct, frozen=True):
    """A line of the user's, with the time spent on it and in the libraries that it called."""

    where: str
    function: str
    source: str | None
    seconds: float
    beneath: list[Callee] = []  # if it is mostly a call into a framework


class Device(Struct, frozen=True):
    """Over the traced iterations. Without a trace only the name is known."""

    name: str | None
    busy_seconds: float | None = None
    span_seconds: float | None = None  # from its first work to its last
    idle_seconds: float | None = None
    idle_seconds_by_phase: dict[str, float] | None = None  # by the host phase that caused it
    hidden_loader_seconds: float | None = None  # loading while the device still had work
    communication_seconds: float | None = None
    what_if: dict[str, Ratio | None] = {}  # by replaying the trace with one thing changed


class Rank(Struct, frozen=True):
    rank: int
    host: str | None
    iterations: int
    communication_seconds: float | None  # waiting for other ranks, in the window
    window: Window


class Throughput(Struct, frozen=True):
    """In the window, over all ranks."""

    samples_per_second: float | None
    tokens_per_second: float | None  # without padding


class Efficiency(Struct, frozen=True):
    """Of one rank's compute phase."""

    flops_per_iteration: float | None
    flops_per_second: float | None
    peak_flops_per_second: float | None  # for the run's mix of precisions
    share_of_peak: float | None = None
    precision: str | None = None  # that of most FLOPs, as fp32 or bf16
    peak_threads: int | None = None  # None for a device


class Experiment(Struct, frozen=True):
    """A change that no evidence calls for, but that `tune` can time."""

    id: str
    title: str
    alters_numbers: bool


class Range(Struct, frozen=True):
    value: float
    low: float
    high: float


class ForecastPhase(Struct, frozen=True):
    seconds: float | None  # of an epoch; None if it was not reached
    share: float | None


class JobStage(Struct, frozen=True):
    """A stretch of the job with one loop and one pace, or what comes before or after them all."""

    kind: str  # setup, training or ending
    where: str | None
    iterations: int
    seconds: Range
    phases: dict[str, float] = {}  # seconds


class Forecast(Struct, frozen=True):
    """How long the job takes when it is run in full."""

    epoch_iterations: int
    epoch_seconds: Range
    total_seconds: Range | None
    phases: dict[str, ForecastPhase]
    total_iterations: int | None = None
    has_epochs: bool = True  # If not, as with no DataLoader, an "epoch" is the longest period.
    not_reached: list[str] = []  # work that the run did not get to, in words
    stages: list[JobStage] = []  # from a rehearsal
    is_lower_bound: bool = False


class LateFailure(Struct, frozen=True):
    where: str | None
    message: str
    epoch: int | None  # counted from 1
    after_seconds: float


class Rehearsal(Struct, frozen=True):
    reached_end: bool
    not_seen: list[str]
    failure: LateFailure | None  # only if the rehearsal's cuts are not its cause


class Instruments(Struct, frozen=True):
    """What the instruments recorded, and what they cost."""

    samples: int
    dropped_samples: int
    traced_iterations: int  # left out of every phase figure
    audited_iterations: int  # likewise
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
    runnable: list[str] = []  # `command`, in the form that fills in its hidden words


class Report(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    origin: str = CAPTURED  # run; trace, if imported; attach, if estimated from stacks alone
    is_preview: bool = False  # `whole_run` is then only what was recorded: see `job`
    complete: bool
    exit_code: int | None
    iterations: int
    setup_seconds: float | None
    window: Window
    whole_run: Split
    job: Split | None = None  # the real job's loop, from a rehearsal
    occasions: dict[str, Occasions]  # validation, plotting, logging and checkpoint, if seen
    throughput: Throughput | None = None
    efficiency: Efficiency | None = None
    forecast: Forecast | None = None
    rehearsal: Rehearsal | None = None
    device: Device | None = None
    ranks: list[Rank]
    findings: list[Finding] = []
    plan: Plan | None = None
    experiments: list[Experiment] = []
    verdict: Verdict | None = None
    warnings: list[ReportWarning]
    lines: dict[str, list[Line]]  # the hottest by phase, in `job` if any; `setup` and `ending` too
    operators: list[Operator] | None  # over the traced iterations
    kernels: list[Kernel] | None = None
    modules: list[ModuleTime] | None
    module_kinds: list[ModuleKind] | None = None  # by falling time
    memory: Memory | None
    instruments: Instruments
    environment: Environment
