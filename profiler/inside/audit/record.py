"""What an audit has seen, and a clock that leaves out the audit's own time.

`store/facts.py` has the types of the tables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..marks.loop import Loop
from ..patches import Patches
from .roles import OTHER
from .values import fingerprint, list_tensors, measure

TRAINING, SIDE, LOADING = "training", "side", "loading"  # kinds of turn
LINE, FUNCTION, MODULE, OPERATOR = "line", "function", "module", "operator"  # kinds of step

Place = tuple[str, int, str]

LEAST_STEP_NS = 50_000  # A quicker step is not worth a fingerprint.
_MOST_ROWS = 8000  # in one turn, which then ends early
_MOST_TURNS = 24  # of all kinds


class Instant(NamedTuple):
    clock_ns: int
    net_ns: int  # without the audit's own time


@dataclass
class Operator:
    """It is stored as a list of these fields, in this order."""

    number: int
    site: int = -1  # of a reader that was not watched
    start_ns: int = 0
    net_ns: int = 0
    role: str = OTHER
    value_share: float = 1
    row_share: float = 1
    inputs: list[tuple[int, int, int]] = field(default_factory=list)
    values: int = 0
    bytes: int = 0
    given_bytes: int = 0
    is_trained_on: bool | None = None


@dataclass
class Turn:
    kind: str
    start_ns: int
    end_ns: int = 0
    net_ns: int = 0  # without the audit's own time
    indices: int | None = None  # For loading, the numbers of the batch's indices and of the batch.
    result: int | None = None
    sample_bytes: int = 0
    steps: list[tuple[Any, ...]] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)


class Record:
    def __init__(self, loop: Loop, on_fault: Callable[[Exception], None]) -> None:
        self.loop = loop
        self.guard = Patches(on_fault).guard
        self.turn: Turn | None = None  # None while nothing is recorded
        self.turns: list[Turn] = []
        self.sites: dict[object, tuple[int, dict[str, Any]]] = {}
        self.is_busy = False  # with the audit's own work, or inside an operator
        self.is_replayed = False  # The second and third turns were given one batch.
        self._own_ns = 0
        self._numbers: dict[int, int] = {}

    def now(self) -> Instant:
        time_ns = self.loop.clock.now()
        return Instant(time_ns, time_ns - self._own_ns)

    @contextmanager
    def working(self) -> Iterator[None]:
        """For the audit's own work. It first waits for the device, which the last step pays for."""
        loop, was_busy, self.is_busy = self.loop, self.is_busy, True
        if loop.device_timer is not None:
            loop.device_timer.synchronize()
        started_ns = loop.clock.now()
        try:
            with loop.torch._C.DisableTorchFunction():
                yield
        finally:
            self.is_busy = was_busy
            self._own_ns += loop.clock.now() - started_ns
            loop.clock.discount(started_ns)

    @property
    def may_read_values(self) -> bool:
        """Whether values may be read. Not where a tracer or the script's own mode would see it."""
        torch, timer = self.loop.torch, self.loop.device_timer
        is_watched = torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state()
        return not (is_watched or (timer is not None and timer.is_capturing()))

    def begin_turn(self, kind: str) -> Turn | None:
        self.turn = None
        if len(self.turns) < _MOST_TURNS:
            start_ns, net_ns = self.now()
            self.turn = Turn(kind, start_ns, net_ns=-net_ns)
            self.turns.append(self.turn)
        return self.turn

    def end_turn(self) -> None:
        turn, self.turn = self.turn, None
        if turn is not None:
            turn.end_ns, net_ns = self.now()
            turn.net_ns += net_ns

    def check_room(self) -> None:
        if self.turn is not None and len(self.turn.steps) + len(self.turn.operators) > _MOST_ROWS:
            self.end_turn()

    def site(self, key: object, kind: str, name: str, place: Place, **more: Any) -> int:
        entry = len(self.sites), {"kind": kind, "name": name, "place": place, **more}
        return self.sites.setdefault(key, entry)[0]

    def add_step(
        self,
        site: int,
        start: Instant,
        end: Instant,
        inputs: Any,
        result: Any,
        size: tuple[int, list[int]] | None = None,
        length: int = 0,
        distinct: float = 1.0,
    ) -> None:
        if (turn := self.turn) is None or not self.may_read_values:
            return
        made = self.number(result, is_result=True)
        given = self.number(inputs) if made is not None else None
        times = start.clock_ns, end.clock_ns, end.net_ns - start.net_ns
        size = size or measure(result)
        has_gradient = any(each.requires_grad for each in list_tensors(result))
        turn.steps.append((site, *times, given, made, *size, has_gradient, length, distinct))
        self.check_room()

    def number(self, value: Any, is_result: bool = False) -> int | None:
        """Equal values get one number. A hash would let a secret be guessed."""
        found = fingerprint(value, is_result)
        return None if found is None else self._numbers.setdefault(found, len(self._numbers))

    def describe(self) -> dict[str, Any]:
        turns = [
            vars(turn) | {"operators": [list(vars(each).values()) for each in turn.operators]}
            for turn in self.turns
            if turn.end_ns
        ]
        sites = [site for _, site in self.sites.values()]
        return {"sites": sites, "turns": turns, "is_replayed": self.is_replayed}
