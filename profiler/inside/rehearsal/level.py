"""Learns one level of a nest from its turns: its pace, its limits and its kinds of turn."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable

from . import watched
from .counters import Counter, Values
from .for_loops import ForLoop
from .loaders import Loader
from .turns import PLAIN, Kind, Pace, StepHistory, Turn

EXAMPLE_TURNS = 3  # The latest few stand for an outer level's turns, or for a rare kind.

_MOST_REMEMBERED_TURNS = 400
_TIMED_TURNS = 20  # The clock's step is the mean of this many.
_RARE_PERIOD_TURNS = 50
# A limit is a rolling one if it has flipped this often in a row, at about this distance or less.
_ROLLING_FLIPS, _ROLLING_TURNS = 3, 8


class Level:
    def __init__(self, inner: Level | None, trains: bool, clock: Counter) -> None:
        self.inner = inner
        self.trains = trains
        self.clock = clock
        self.turn: Turn | None = None  # the one under way
        self.turns: deque[Turn] = deque(maxlen=_MOST_REMEMBERED_TURNS)
        self.recent: list[Turn] = []  # the typical turns since the last skip, restart or flip
        self.count = 0  # of the turns that ended without ending their pass
        self.histories: dict[Counter, StepHistory] = {}
        self.has_skipped = False
        # It is given the steady turns that followed the latest skip, once those are complete.
        self.after_skip: Callable[[list[Turn]], object] | None = None
        self._since_device_wait: list[Turn] = []
        self._unmoved: set[Counter] = set()
        self._restarting: set[Counter] = set()  # counters that have gone back as a pass ended
        self._flips: dict[object, list[int]] = defaultdict(list)  # the turns, by the limit's site

    @property
    def rising(self) -> list[Counter]:
        """The counters that rose in the latest turn."""
        return [counter for counter, history in self.histories.items() if history.last > 0]

    @property
    def loaders(self) -> list[Loader]:
        """Those that feed each turn."""
        return [counter for counter in self.rising if isinstance(counter, Loader)]

    @property
    def loops(self) -> list[ForLoop]:
        """The `for` loops that advance in each turn."""
        return [counter for counter in self.rising if isinstance(counter, ForLoop)]

    @property
    def workers(self) -> int:
        return max((loader.workers for loader in self.loaders), default=0)

    @property
    def periods(self) -> dict[object, watched.Period]:
        """A loop that does not train, such as a validation's, has no periodic work to land on."""
        return watched.periods if self.trains else {}

    def end_turn(self, following: Turn, ends_pass: bool) -> None:
        turn, values = self.turn, following.values
        assert turn is not None
        turn.end_ns, turn.queued_at_end = following.start_ns, following.queued
        turn.seconds = values[self.clock] - turn.values[self.clock]
        turn.length = following.iterations - turn.iterations, following.epochs - turn.epochs
        has_compiled = turn.graphs != following.graphs
        turn.is_typical &= following.is_typical and not ends_pass and not has_compiled
        steps = {x: value - turn.values[x] for x, value in values.items() if x in turn.values}
        if ends_pass:
            self._restarting |= {x for x, step in steps.items() if step < 0 and x in self.histories}
        else:
            self._add_steps(turn, steps)
            self.count += 1
        pace = self.find_pace()
        flipped = {site for site, _, turns in self._list_sites(pace, turn.values) if turns == 0}
        for site in flipped:
            self._flips[site] = [*self._flips[site][-_ROLLING_FLIPS:], self.count]
            turn.is_typical = False
        self.turns.append(turn)
        self._since_device_wait = [*self._since_device_wait[-_MOST_REMEMBERED_TURNS:], turn]
        if turn.is_typical:
            self.recent.append(turn)
        # Rare work gives the workers time to fill their queues, so the next turns are too quick.
        has_filled_queues = self.inner is None and turn.queued_at_end > turn.queued
        if ends_pass or flipped or (has_filled_queues and self.is_rare(turn, pace)):
            self.end_stretch()

    def end_stretch(self) -> None:
        """Forget the recent turns, since what comes next may differ from them."""
        if self.after_skip is not None:
            self.after_skip(self.list_steady_turns())
        self.after_skip, self.recent = None, []

    def add_device_wait(self, seconds: float) -> None:
        """The device took this much longer than the host over the turns since the last wait."""
        for turn in self._since_device_wait:
            turn.seconds += seconds / len(self._since_device_wait)
        self._since_device_wait = []

    def has_restarted(self, values: Values) -> bool:
        """Whether what drives the loop has gone back, so that a new pass has begun."""
        assert self.turn is not None
        fallen = {x for x in self.rising if values.get(x, 0) < self.turn.values.get(x, 0)}
        loops, loaders = self.loops, self.loaders
        if restarting := (self._restarting | fallen).intersection(loops):
            return not restarting.isdisjoint(fallen)
        if loaders and not (loops and self.inner):
            # Of several, the shorter ones are started again within a pass.
            return max(loaders, key=lambda each: each.length or math.inf) in fallen
        # A `while` loop is driven by a counter that the script compares with something.
        limits = [each for site in list(watched.limits.values()) for each in list(site.values())]
        compared = fallen & {counter for limit in limits for counter, _ in limit.terms}
        return not loops and any(self.histories[counter].always_moves for counter in compared)

    def find_pace(self) -> Pace:
        inner = self.inner.find_pace() if self.inner else Pace({}, {})
        inner_steps, has_loop = inner.steps | inner.inner_steps, bool(self.loops)
        steps = {}
        for counter, history in self.histories.items():
            # A loader that runs on from pass to pass needs no moving, and would take long over it.
            if self.inner and isinstance(counter, Loader) and (has_loop or counter.length is None):
                continue
            step = history.predict(is_known_counter=counter.drives_loop or counter in inner_steps)
            if step and counter is not self.clock:
                steps[counter] = step
        if timed := list(self.recent or self.turns)[-_TIMED_TURNS:]:
            steps[self.clock] = statistics.fmean(turn.seconds for turn in timed)
        return Pace(steps, inner_steps)

    def list_steady_turns(self) -> list[Turn]:
        """The latest of the recent turns that run at a speed which the loop can keep up."""
        if self.inner:
            return self.recent[-EXAMPLE_TURNS:]
        workers = self.workers
        full_queue = sum(loader.capacity - loader.workers for loader in self.loaders)
        for start in range(len(self.recent)):
            turns = self.recent[start:]
            # While a queue drains, the loop runs faster than its workers can feed it. Once the
            # queue is low, they deliver in rounds, and only whole rounds give the speed.
            is_draining = turns[-1].queued_at_end < turns[0].queued
            is_low = workers and min(turn.queued_at_end for turn in turns) < full_queue
            if not (is_draining or (is_low and len(turns) % workers)):
                return [] if is_low and len(turns) < 2 * workers else turns
        return []

    def measure_turn(self) -> tuple[float, float]:
        """The iterations and the epochs in a usual turn."""
        lengths = [turn.length for turn in list(self.recent or self.turns)[-EXAMPLE_TURNS:]]
        iterations, epochs = map(statistics.median, zip(*lengths or [(1, 0)], strict=True))
        return iterations, epochs

    def list_limits(self, pace: Pace, values: Values) -> list[tuple[watched.Limit, int]]:
        """Each limit, and in how many turns it flips. That is negative for one that is past."""
        return [(limit, turns) for _, limit, turns in self._list_sites(pace, values)]

    def has_limit_ahead(self, now: Turn) -> bool:
        pace = self.find_pace()
        return bool(self._list_possible_ends(pace, now) or now.list_ends(pace.steps))

    def count_turns_left(self, now: Turn, by_loader: bool) -> tuple[int, bool]:
        """To the nearest possible end, or else 0, and whether that is the loop's own end."""
        drivers = [*self.loops, *(self.loaders if by_loader else ())]
        if ends := now.list_ends({counter: self.histories[counter].last for counter in drivers}):
            return min(ends), True
        return min(self._list_possible_ends(self.find_pace(), now), default=0), False

    def find_kind(self, turn: Turn, pace: Pace) -> Kind:
        """A period that was first seen later holds for earlier turns too."""
        version = hash((len(self.periods), *pace.steps))
        if turn.cached_kind[0] != version:
            hits = {key: pace.count_hits(each, turn.values) for key, each in self.periods.items()}
            turn.cached_kind = version, frozenset(each for each in hits.items() if each[1])
        return turn.cached_kind[1]

    def is_rare(self, turn: Turn, pace: Pace) -> bool:
        periods = (self.periods[key] for key, _ in self.find_kind(turn, pace))
        return any(pace.measure_period(x, turn.values) > _RARE_PERIOD_TURNS for x in periods)

    def predict_kinds(self, pace: Pace, values: Values, turns: int) -> dict[int, Kind]:
        """The kind of each of the next turns, in order. The plain ones are left out."""
        hits: dict[int, Kind] = defaultdict(lambda: PLAIN)
        for key, period in list(self.periods.items()):
            for turn, times in pace.list_hits(period, values, turns).items():
                hits[turn] |= {(key, times)}
        return dict(sorted(hits.items()))

    def group_by_kind(self, pace: Pace) -> dict[Kind, list[Turn]]:
        """The typical turns that are remembered. A kind that has not been seen has none."""
        groups: dict[Kind, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            if turn.is_typical:
                groups[self.find_kind(turn, pace)].append(turn)
        return groups

    def _add_steps(self, turn: Turn, steps: Values) -> None:
        for counter, step in steps.items():
            # Where a pass begins can wander, as with accumulation. That is no step of this level.
            if self.inner and counter in self.inner._restarting:
                continue
            if not step and counter not in self.histories:
                self._unmoved.add(counter)
                continue
            history = self.histories.setdefault(counter, StepHistory(counter in self._unmoved))
            is_uneven = isinstance(counter, ForLoop) and history.count and step != history.last
            if is_uneven and self.inner is None:
                turn.is_typical = False
            history.add(step)

    def _list_possible_ends(self, pace: Pace, now: Turn) -> list[int]:
        limits = self.list_limits(pace, now.values)
        return [turns for limit, turns in limits if limit.is_ordering and turns > 0]

    def _list_sites(self, pace: Pace, values: Values) -> list[tuple[object, watched.Limit, int]]:
        """As `list_limits`, each with the site of its comparison."""
        found = (
            (site, limit, pace.find_flip(limit, values))
            for site, known in list(watched.limits.items())
            if not self._is_rolling(site, list(known.values()))
            for limit in list(known.values())
        )
        return [(site, limit, turns) for site, limit, turns in found if turns is not None]

    def _is_rolling(self, site: object, limits: list[watched.Limit]) -> bool:
        """Whether the site keeps setting a new limit just ahead, as a progress bar or a log does.

        Skips ignore such limits.
        """
        flips, last = self._flips.get(site, []), limits[-1]
        # Two counters that move together are compared, as in `step - stepped >= 8`.
        if self.inner and len({factor > 0 for _, factor in last.terms}) > 1:
            return True
        if last.is_on_time and not self.trains:
            return True
        if self.inner and self.inner._is_rolling(site, limits):
            return True
        if len(flips) <= _ROLLING_FLIPS or len(limits) < 2 or not last.is_ordering:
            return False
        if last.is_on_time:
            return abs(last.at - limits[-2].at) < watched.LEAST_LIMIT_SECONDS
        return flips[-1] - flips[0] <= _ROLLING_FLIPS * _ROLLING_TURNS and len(limits) > 2
