"""The report's records of memory, of time per module, and of what compute consists of."""

from msgspec import Struct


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


class OutOfMemory(Struct, frozen=True):
    memory: str  # `device` or `host`
    phase: str | None  # a phase, or `setup`
    part: str | None  # of the phase, such as forward
    iteration: int  # the one under way; 0 is the setup
    where: str | None
    source: str | None  # the text of that line
    requested_bytes: int | None
    message: str  # all of the above, in a sentence or two


class Memory(Struct, frozen=True):
    process: Footprint | None
    workers: Footprint | None
    device: Footprint | None
    split: MemorySplit
    out_of_memory: OutOfMemory | None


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


class Verdict(Struct, frozen=True):
    """What bounds the loop, and what its compute consists of."""

    bound: str  # the largest phase of the whole run
    is_healthy: bool  # compute-bound, with no finding
    summary: str  # a sentence or two
    compute_parts: dict[str, float]  # forward, backward, ...: shares of compute, largest first
    compute_operators: dict[str, float]  # convolution, matrix products, ...: likewise; may be empty
