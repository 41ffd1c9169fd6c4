"""One level of a nest of loops: its iterations, its passes, or its passes' passes.

It learns the loop from its turns, says how many can be skipped, and notes what they are like.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter as Tally
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import watched
from .counters import Counter
from .effort import PROBE_SECONDS, Effort, choose_steady, look_alike
from .for_loops import ForLoop
from .loaders import Loader
from .turns import Motion, Pace, Signature, Turn, Values

_MOST_TURNS = 400  # that are remembered
_MOST_EVENTS = 100_000  # in one skip
_MOST_MARGIN = 8
_EXAMPLES = 3  # of passes and of rare work, the latest
_RARE_TURNS = 50
_RESTLESS_CHANGES, _RESTLESS_TURNS = 3, 8
_ENDLESS = 10**15


@dataclass
class Skip:
    time_ns: int
    iterations: float
    epochs: float
    counts: dict[Signature, float]
    seconds: float
    before: list[Turn]
    is_rest: bool = False  # It stands for turns that the rehearsal never came to.


class Level:
    def __init__(
        self, inner: Level | None, trains: bool, clock: Counter, note: Callable[..., None]
    ) -> None:
        """A loop that does not train, such as a validation's, has no rare work to land on."""
        self.trains = trains
        self.inner = inner
        self.turn: Turn | None = None  # the one under way
        self.turns: deque[Turn] = deque(maxlen=_MOST_TURNS)
        self.count = 0
        self.motions: dict[Counter, Motion] = {}
        self.has_skipped = False
        self._clock = clock
        self._note = note
        self._recent: list[Turn] = []  # in a row, since the last skip or change
        self._unwaited: list[Turn] = []
        self._skip: Skip | None = None  # the latest, until the turns after it are known
        self._still: set[Counter] = set()
        self._restarters: set[Counter] = set()  # that have gone back as a pass ended
        self._changes: dict[object, list[int]] = defaultdict(list)  # the turns, by site

    @property
    def is_steady(self) -> bool:
        return len(self._choose_steady(self._recent)) > 1

    @property
    def loaders(self) -> list[Loader]:
        """Those that feed each turn."""
        return [
            x for x, motion in self.motions.items() if isinstance(x, Loader) and motion.last > 0
        ]

    def find_pace(self) -> Pace:
        inner = self.inner.find_pace() if self.inner else Pace({}, {})
        finest = inner.steps | inner.finest
        steps = {}
        has_loop = any(isinstance(x, ForLoop) and y.last > 0 for x, y in self.motions.items())
        for counter, motion in self.motions.items():
            # A loader that runs on from pass to pass needs no moving, and would take long over it.
            if self.inner and isinstance(counter, Loader) and (has_loop or counter.length is None):
                continue
            if counter is not self._clock and (
                step := motion.find_step(counter.drives or counter in finest)
            ):
                steps[counter] = step
        if fair := self._recent or self.turns:
            steps[self._clock] = statistics.fmean(each.seconds for each in list(fair)[-20:])
        return Pace(steps, finest)

    def has_restarted(self, values: Values) -> bool:
        """Whether what drives the loop has gone back, so that a new pass has begun."""
        assert self.turn is not None
        rising = [x for x, motion in self.motions.items() if motion.last > 0]
        fallen = {x for x in rising if values.get(x, 0) < self.turn.values.get(x, 0)}
        loaders = [x for x in rising if isinstance(x, Loader)]
        has_loop = any(isinstance(x, ForLoop) for x in rising)
        loops = {x for x in (*self._restarters, *fallen) if isinstance(x, ForLoop)}
        if drivers := loops.intersection(rising):
            return not drivers.isdisjoint(fallen)
        if loaders and not (has_loop and self.inner):
            # Of several, the shorter ones are started again within a pass.
            return max(loaders, key=lambda each: each.length or math.inf) in fallen
        limits = [each for site in list(watched.limits.values()) for each in list(site.values())]
        tested = fallen & {source for limit in limits for source, _ in limit.terms}
        return not has_loop and any(self.motions[x].is_steady for x in tested)

    def end_turn(self, turn_end: Turn, restarts: bool) -> None:
        """`turn_end` is how things stand now."""
        turn, values = self.turn, turn_end.values
        assert turn is not None
        turn.end_ns, turn.ready_after = turn_end.start_ns, turn_end.ready
        turn.seconds = values[self._clock] - turn.values[self._clock]
        turn.made = turn_end.iterations - turn.iterations, turn_end.epochs - turn.epochs
        turn.is_fair &= turn_end.is_fair and not restarts and turn.graphs == turn_end.graphs
        counters = values.keys() & turn.values.keys()
        if restarts:
            self._restarters |= {
                x for x in counters & self.motions.keys() if values[x] < turn.values[x]
            }
        else:
            # Where a pass begins can wander, as with accumulation. That is no motion of this level.
            for counter in counters - (self.inner._restarters if self.inner else set()):
                step = values[counter] - turn.values[counter]
                if not (step or counter in self.motions):
                    self._still.add(counter)
                    continue
                motion = self.motions.setdefault(counter, Motion(counter in self._still))
                if isinstance(counter, ForLoop) and motion.turns and step != motion.last:
                    turn.is_fair &= self.inner is not None
                motion.add(step)
            self.count += 1
        pace = self.find_pace()
        changes = {site for site, _, turns in self._walk_limits(pace, turn.values) if turns == 0}
        for site in changes:
            self._changes[site] = [*self._changes[site][-_RESTLESS_CHANGES:], self.count]
            turn.is_fair = False
        self.turns.append(turn)
        self._unwaited = [*self._unwaited[-_MOST_TURNS:], turn]
        self._recent += [turn] * turn.is_fair
        is_rare = self.inner is None and turn.ready_after > turn.ready and self._is_rare(turn, pace)
        if restarts or changes or is_rare:  # Rare work gives the workers time to fill their queues.
            self.settle()

    def add_wait(self, seconds: float) -> None:
        """The device took this much longer than the host over the turns since the last wait."""
        for turn in self._unwaited:
            turn.seconds += seconds / len(self._unwaited)
        self._unwaited = []

    def settle(self) -> None:
        """Complete the latest skip with the turns that followed it. What comes next may differ."""
        if self._skip is not None:
            self._write(self._skip, self._choose_steady(self._recent))
        self._skip, self._recent = None, []

    def plan(self, effort: Effort, now: Turn) -> int:
        """How many turns to skip, from the one that is about to begin."""
        pace, values = self.find_pace(), now.values
        steady = self._choose_steady(self._recent, effort)
        if not steady or not self._can_move(pace) or not self.turns[-1].is_watched:
            return 0
        if self._is_out_of_step(pace):
            return 0
        price = max(statistics.fmean(each.seconds for each in steady), 1e-6)
        if self.inner is None:
            margin = min(_MOST_MARGIN, math.ceil(PROBE_SECONDS / 2 / price))
            margin = 1 if effort.by_count else max(1, margin)
        elif effort.pressure > 2 or (effort.pressure > 1 and look_alike(steady)):
            margin = int(effort.pressure < 1.5)
        else:
            return 0
        ends = _list_ends(pace.steps, now.lefts)
        changes = [turns for _, turns in self._list_limits(pace, values) if turns >= 0]
        if not (ends or changes or any(each.drives for each in pace.steps)):
            return 0  # Nothing that a skip moves is known to bring the loop nearer to its end.
        density = sum(1 / pace.measure_period(x, values) for x in self._periods.values())
        most = min(effort.reach / price, _MOST_EVENTS / density if density else _ENDLESS)
        turns = int(min(most, *(each - margin for each in (*ends, *changes, _ENDLESS))))
        landing = self._find_landing(pace, values, turns, price, effort) if turns > 0 else None
        if landing is not None:
            turns = landing - (margin if self.inner is None else 0)
        # The turn after a skip stands for no other, so skipping one iteration gains nothing.
        return turns if turns > (self.inner is None) else 0

    def has_room(self, turns: int, now: Turn, minds_tests: bool) -> bool:
        """Whether that many can be skipped, if need be without passing a test that is new."""
        pace, values, margin = self.find_pace(), now.values, self.inner is None
        limits = _list_ends(pace.steps, now.lefts)
        if minds_tests:
            limits += [ahead for _, ahead in self._list_limits(pace, values) if ahead >= 0]
        if turns < 1 or turns > min(limits, default=_ENDLESS) - margin or not self._can_move(pace):
            return False
        looked, effort = min(turns, _MOST_EVENTS), Effort(math.inf, math.inf)
        return not minds_tests or self._find_landing(pace, values, looked, 0, effort) is None

    def count_to_last(self, now: Turn) -> int:
        """The turns that a skip to the last one would leave out."""
        turns = min(_list_ends(self.find_pace().steps, now.lefts), default=0) - 1
        return turns if turns > 1 and self.has_room(turns, now, minds_tests=False) else 0

    def measure_turn(self) -> tuple[float, float]:
        """The iterations and the epochs of a usual one."""
        made = [each.made for each in (self._recent or list(self.turns))[-_EXAMPLES:]] or [(1, 0)]
        iterations, epochs = map(statistics.median, zip(*made, strict=True))
        return iterations, epochs

    def note_skip(self, turns: int, now: Turn, is_rest: bool = False) -> Skip:
        """`now` is from before the skip."""
        pace, before = self.find_pace(), self._choose_steady(self._recent) or self._recent
        iterations, epochs = (turns * each for each in self.measure_turn())
        self.settle()
        looked = min(turns, _MOST_EVENTS)
        tally = Tally(self._list_events(pace, now.values, looked).values())
        tally[frozenset()] = looked - tally.total()
        counts = {signature: count * turns / looked for signature, count in tally.items() if count}
        self.has_skipped = True
        skip = self._skip = Skip(now.start_ns, iterations, epochs, counts, 0, before, is_rest)
        skip.seconds = self._write(skip, [])
        return skip

    def count_turns_left(self, now: Turn, by_loader: bool) -> tuple[int, bool] | None:
        """To the nearest possible end, and whether that is the end of the loop's own range."""
        kinds = (ForLoop, Loader) if by_loader else ForLoop
        if ends := _list_ends(
            {x: y.last for x, y in self.motions.items() if isinstance(x, kinds)}, now.lefts
        ):
            return min(ends), True
        limits = self._list_limits(self.find_pace(), now.values)
        nearest = min((turns for x, turns in limits if x.is_ordering and turns > 0), default=None)
        return (nearest, False) if nearest else None

    def has_seen_all(self, now: Turn) -> bool:
        """Whether each kind of turn that is still to come has been seen."""
        pace, effort = self.find_pace(), Effort(math.inf, math.inf)
        if not (self._recent and self.turns[-1].is_watched):
            return False
        # The nearest limit may end only a warm-up.
        left, is_end = self.count_turns_left(now, by_loader=False) or (0, False)
        turns = min(left, _MOST_EVENTS) if is_end else _MOST_EVENTS
        return self._find_landing(pace, now.values, turns, 0, effort) is None

    def has_limit_ahead(self, now: Turn) -> bool:
        pace = self.find_pace()
        is_ahead = (x.is_ordering and turns > 0 for x, turns in self._list_limits(pace, now.values))
        return any(is_ahead) or bool(_list_ends(pace.steps, now.lefts))

    def is_at_period(self) -> bool:
        """Whether a periodic test passes in the turn under way."""
        return self.turn is not None and bool(self._sign(self.turn, self.find_pace()))

    def has_met_limit(self, values: Values) -> bool:
        """Whether a count of steps or the time ran out in this turn, and not the patience."""
        for limit, turns in self._list_limits(self.find_pace(), values):
            if any(source.is_clock for source, _ in limit.terms):
                if abs(turns) <= 1:
                    return True
            elif turns == 0 and not limit.is_distance:
                motions = (y for x, y in self.motions.items() if x in dict(limit.terms))
                if all(each.is_steady for each in motions):
                    return True
        return False

    @property
    def _periods(self) -> dict[object, watched.Period]:
        return watched.periods if self.trains else {}

    def _can_move(self, pace: Pace) -> bool:
        """A loop over stages or folds gives each pass its own settings, which a skip would miss."""
        for loop in (x for x, motion in self.motions.items() if isinstance(x, ForLoop)):
            if self.motions[loop].last > 0:
                if loop not in pace.steps or loop.iterator is None or loop.is_busy:
                    return False
                if self.inner is not None and not (loop.only_counts or loop in pace.finest):
                    return False
        return self.inner is not None or pace.steps.keys() >= set(self.loaders)

    def _is_out_of_step(self, pace: Pace) -> bool:
        """A counter that has just been so is waited for, as it would be left behind."""
        return self.inner is None and any(
            x not in pace.steps
            and 2 * motion.uneven < motion.even
            and (motion.last or motion.before)
            for x, motion in self.motions.items()
            if x is not self._clock and not isinstance(x, Loader)
        )

    def _list_limits(self, pace: Pace, values: Values) -> list[tuple[watched.Limit, int]]:
        return [(limit, turns) for _, limit, turns in self._walk_limits(pace, values)]

    def _walk_limits(self, pace: Pace, values: Values) -> list[tuple[object, watched.Limit, int]]:
        """Each comparison's site, and in how many turns it comes out anew."""
        found = (
            (site, limit, pace.find_turn(limit, values))
            for site, known in list(watched.limits.items())
            if not self._is_restless(site, list(known.values()))
            for limit in list(known.values())
        )
        return [(site, limit, turns) for site, limit, turns in found if turns is not None]

    def _is_restless(self, site: object, limits: list[watched.Limit]) -> bool:
        """A limit that keeps being set anew, just ahead, is a progress bar's or a log line's."""
        turns, last = self._changes.get(site, []), limits[-1]
        is_timed = any(source.is_clock for source, _ in last.terms)
        # Between two counters that move together, as in `step - stepped >= 8`.
        if self.inner and len({factor > 0 for _, factor in last.terms}) > 1:
            return True
        if (is_timed and not self.trains) or (self.inner and self.inner._is_restless(site, limits)):
            return True
        if len(turns) <= _RESTLESS_CHANGES or len(limits) < 2 or not last.is_ordering:
            return False
        if is_timed:
            return abs(last.at - limits[-2].at) < watched.LEAST_SECONDS
        return turns[-1] - turns[0] <= _RESTLESS_CHANGES * _RESTLESS_TURNS and len(limits) > 2

    def _sign(self, turn: Turn, pace: Pace) -> Signature:
        """A test that was first seen later holds for earlier turns too."""
        version = hash((len(self._periods), *pace.steps))
        if turn.signature[0] != version:
            passes = ((x, pace.count_passes(y, turn.values)) for x, y in self._periods.items())
            turn.signature = version, frozenset(each for each in passes if each[1])
        return turn.signature[1]

    def _is_rare(self, turn: Turn, pace: Pace) -> bool:
        periods = (self._periods[key] for key, _ in self._sign(turn, pace))
        return any(pace.measure_period(each, turn.values) > _RARE_TURNS for each in periods)

    def _list_events(self, pace: Pace, values: Values, turns: int) -> dict[int, Signature]:
        """The signature of each of the next turns in which any test passes."""
        events: dict[int, list[tuple[object, int]]] = defaultdict(list)
        for key, period in list(self._periods.items()):
            for turn, times in pace.list_passes(period, values, turns).items():
                events[turn].append((key, times))
        return {turn: frozenset(events[turn]) for turn in sorted(events)}

    def _find_examples(self, pace: Pace) -> dict[Signature, list[Turn]]:
        examples: dict[Signature, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            if turn.is_fair:
                examples[self._sign(turn, pace)].append(turn)
        return examples

    def _find_landing(
        self, pace: Pace, values: Values, turns: int, price: float, effort: Effort
    ) -> int | None:
        """The first turn of a kind that has been seen too seldom, or too long ago."""
        examples, events = self._find_examples(pace), self._list_events(pace, values, turns)
        needed = 1 if self.inner is not None or effort.pressure > 2 else 2
        plain = next(turn for turn in range(turns + 1) if turn not in events)
        kinds = sorted({**events, plain: frozenset()}.items()) if plain < turns else events.items()
        for turn, signature in kinds:
            seen = examples[signature]
            if len(seen) < needed or not any(each.is_watched for each in seen):
                return turn
            age = values[self._clock] + turn * price - seen[-1].values[self._clock]
            if signature and age > 3 * effort.reach:
                return turn
            if effort.lands_on_all and signature and self._is_rare(seen[-1], pace):
                return turn
        return None

    def _choose_steady(self, turns: list[Turn], effort: Effort | None = None) -> list[Turn]:
        return turns[-_EXAMPLES:] if self.inner else choose_steady(turns, self.loaders, effort)

    def _write(self, skip: Skip, after: list[Turn]) -> float:
        pace = self.find_pace()
        examples, parts, seconds = self._find_examples(pace), list[Any](), 0.0
        for signature, times in skip.counts.items():
            sides = [
                [x for x in side if self._sign(x, pace) == signature]
                for side in (skip.before, after)
            ]
            if not any(sides):
                # The first of its kind fills caches that the others find ready.
                seen = examples[signature][1:] or examples[signature]
                sides = [seen[-_EXAMPLES:] or skip.before or list(self.turns)[-1:]]
            sides = [side for side in sides if side]
            parts.append((times, [[(x.start_ns, x.end_ns) for x in side] for side in sides]))
            means = [statistics.fmean(x.seconds for x in side) for side in sides]
            seconds += times * statistics.fmean(means or [0])
        self._note(
            "skip",
            time_ns=skip.time_ns,
            iterations=skip.iterations,
            epochs=skip.epochs,
            parts=parts,
            is_rest=skip.is_rest,
        )
        return seconds


def _list_ends(steps: dict[Counter, float], lefts: Values) -> list[int]:
    """In how many turns each counter that has an end comes to it."""
    return [int(lefts[x] // step) for x, step in steps.items() if step > 0 and x in lefts]
