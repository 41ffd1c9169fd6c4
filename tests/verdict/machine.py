"""Trials on a simulated machine, with its clock."""

import random
from pathlib import Path

from verdict.trial_records import trial

from trainprof.profiler.changes.patches import apply_to_command
from trainprof.profiler.verdict.trials.judge import (
    NO_TIME,
    Budget,
    OutOfRunsError,
    TrialRun,
    Variant,
)
from trainprof.profiler.verdict.trials.speed import Timing

PHASES = {"data": 1.7, "compute": 3.3, "validation": 2.8, "plotting": 1.2}
ITERATIONS = 12


class Machine:
    """`effects` maps a word of the command to its factor on each phase, or to a function."""

    keep_text = False

    def __init__(self, effects, budget=285.0, noise=0.0, seed=0):
        self.now, self.order = 0.0, []
        self.budget = Budget(budget, budget, lambda: self.now)
        self._effects, self._noise, self._chance = effects, noise, random.Random(seed)

    def make_variant(self, change):
        return Variant(change, Path())

    def run_baseline(self, side):
        self.run(side, None)

    def run(self, side, like, may_diverge=False):
        words, phases, shift = apply_to_command(side.change.edit, []), dict(PHASES), 0.0
        for effect in (self._effects.get(word, {}) for word in words):
            effect = effect(self) if callable(effect) else effect
            shift += effect.get("loss", 0)
            phases = {name: seconds * effect.get(name, 1) for name, seconds in phases.items()}
        luck = self._chance.lognormvariate(0, self._noise)
        phases = {
            name: seconds * luck * self._chance.lognormvariate(0, self._noise / 3)
            for name, seconds in phases.items()
        }
        seconds = sum(phases.values())
        if seconds + 1 > self.budget.left:
            raise OutOfRunsError(NO_TIME)
        self.now += seconds + 1
        self.order.append(" ".join(words))
        done = trial(loss=lambda _: shift, length=ITERATIONS)
        timing = Timing(False, ITERATIONS, seconds, 1.0)
        side.runs.append(TrialRun(len(self.order), timing, phases, done, seconds + 1, None))
