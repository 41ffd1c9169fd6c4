"""What an audit has seen, and a clock that leaves out the audit's own time.

`store/facts.py` has the types of the tables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..marks.loop import Loop
from ..patches import Patches
from .values import fingerprint, measure

TRAINING, SIDE, LOADING = "training", "side", "loading"  # kinds of turn
LINE, FUNCTION, MODULE, OPERATOR = "line", "function", "module", "operator"  # kinds of step

Place = tuple[str, int, str]

_MOST_ROWS = 8000  # in one turn, which then ends early
_MOST_TURNS = 24


@dataclass
class Turn:
    """An iteration, one batch of a pass beside training, or the loading of one batch."""

    kind: str
    start_ns: int
    end_ns: int = 0
    net_ns: int = 0  # without the audit's own time
    indices: int | None = None  # of a batch that is loaded, and what came of them
    result: int | None = None
    sample_bytes: int = 0
    steps: list[tuple[Any, ...]] = field(default_factory=list)
    operators: list[list[Any]] = field(default_factory=list)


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

    def now(self) -> tuple[int, int]:
        """The phase clock's time, and that without the audit's own."""
        time_ns = self.loop.clock.now()
        return time_ns, time_ns - self._own_ns

    @contextmanager
    def working(self) -> Iterator[None]:
        """On a device it waits first, so that a step is charged for the work that it queued."""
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
    def may_look(self) -> bool:
        """Not where a tracer or the script's own mode would see the audit's operators."""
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
        times: tuple[tuple[int, int], tuple[int, int]],
        inputs: Any,
        result: Any,
        size: tuple[int, list[int]] | None = None,
        has_gradient: bool = False,
        length: int = 0,
        distinct: float = 1.0,
    ) -> None:
        if (turn := self.turn) is None or not self.may_look:
            return
        made = self.number(result, is_result=True)
        given = self.number(inputs) if made is not None else None
        (start_ns, first), (end_ns, last) = times
        size = size or measure(result)
        turn.steps.append(
            (
                site,
                start_ns,
                end_ns,
                last - first,
                given,
                made,
                *size,
                has_gradient,
                length,
                distinct,
            )
        )
        self.check_room()

    def number(self, value: Any, is_result: bool = False) -> int | None:
        """Equal values get one number. A hash would let a secret be guessed."""
        found = fingerprint(value, is_result)
        return None if found is None else self._numbers.setdefault(found, len(self._numbers))

    def describe(self) -> dict[str, Any]:
        turns = [vars(each) for each in self.turns if each.end_ns]
        sites = [site for _, site in self.sites.values()]
        return {"sites": sites, "turns": turns, "is_replayed": self.is_replayed}
