"""What a trial did, and what a proof says of two. `Learning` is as `--json` prints it."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from ...inside.rehearsal.settings import Jump


class TensorSummary(Struct):
    """One tensor of a batch."""

    shape: list[int]
    is_image: bool
    sums: tuple[float, float, float]  # the mean, the root mean square, and a mean that shows order


class Update(Struct):
    iteration: int  # of the real job, from 1
    epoch: int
    losses: list[list[float]]
    batches: list[list[TensorSummary]]
    rates: list[float] = []
    gradients: list[list[float]] = []  # the norm of each optimizer's


class Training(Struct):
    """What one process of a trial noted of its training."""

    rank: int
    updates: list[Update]
    jumps: list[Jump]
    iterations: int
    has_epochs: bool
    has_repeated: bool  # Later epochs were given the batches of the first.
    has_few_bits: bool
    is_on_cpu: bool
    saves: list[int]  # the iteration of each
    tracked: dict[str, list[float]]
    weights: list[list[float]]  # a sample of each tensor, at the end


@dataclass
class Output:
    """A file, or what was printed."""

    # By the words that they follow, with the label last. Each has the unit of its last digit.
    figures: dict[tuple[str, ...], list[tuple[float, float]]] = field(default_factory=dict)
    tensors: dict[str, list[float]] = field(default_factory=dict)  # a sample of each
    digest: str | None = None  # if it cannot be looked into


@dataclass(frozen=True)
class TrialRecord:
    """All that one trial did."""

    trainings: list[Training]  # by rank, and then in the order in which they ended
    outputs: dict[str, Output]
    reached_end: bool

    @property
    def cuts(self) -> object:
        """Trials can be compared whole if these are equal."""
        stops = [] if self.reached_end else [each.iterations for each in self.trainings]
        return [each.jumps for each in self.trainings], stops


class Difference(Struct, frozen=True):
    what: Literal[
        "length",
        "batches",
        "targets",
        "learning rates",
        "losses",
        "gradients",
        "weights",
        "exit code",
        "figures",
        "saves",
        "files",
    ]
    epoch: int | None  # the first that shows it, from 1
    detail: str


class Learning(Struct, frozen=True):
    verdict: Literal["identical", "no-difference-seen", "changed"]
    iterations: int  # that were compared
    detail: str | None = None  # the first difference, or else what could not be held equal
    reached_end: bool = False
    differences: list[Difference] = []
    job_iterations: int | None = None

    @property
    def is_proved(self) -> bool:
        return self.reached_end and not self.differences
