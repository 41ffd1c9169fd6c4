"""Estimates the phases of a job that was only sampled, from what its stacks show."""

from collections import Counter
from functools import cached_property

from ..inside import protocol
from ..inside.phases import CLAIMS, LIBRARY_FRAMES, PHASES, is_validation_name
from ..inside.protocol import Stack
from ..store.records import Samples
from .measured import MeasuredProcess
from .samples.loading import name_loading_part
from .samples.placement import Sample
from .samples.sampled import Sampled
from .samples.stacks import WORKER_ROOT, expand_stacks, from_worker_root
from .schema import PhaseTime, Split, Window
from .timeline.splits import NOT_MEASURED, sum_parts


class EstimatedProcess(MeasuredProcess):
    """With no clock there are no iterations, only shares of the time that was sampled."""

    @cached_property
    def sampled(self) -> Sampled:
        samples = self.process.read_samples(protocol.WINDOW) or Samples(1, [], [])
        trainers = []
        workers: dict[str, list[Sample]] = {}
        for thread in samples.threads:
            counts = expand_stacks(samples, thread)
            if not any(function == WORKER_ROOT for stack in counts for _, _, function in stack):
                trainers.append(counts)
                continue
            workers[f"data worker {len(workers)}"] = [
                Sample("data", name_loading_part(stack), stack, count / samples.per_second, count)
                for stack, count in from_worker_root(counts).items()
            ]
        counts = max(trainers, key=_score_as_trainer, default=Counter())
        launch = self.process.launch
        seconds = ((launch.ended_ns or launch.started_ns) - launch.started_ns) / 1e9
        window = [
            Sample(*estimate_phase(stack), stack, seconds * count / counts.total(), count)
            for stack, count in counts.items()
        ]
        return Sampled(window, [], workers, counts.total(), dropped=0)

    @cached_property
    def window(self) -> Window:
        total = sum(sample.seconds for sample in self.sampled.window)
        phases = {}
        for phase in PHASES:
            samples = [each for each in self.sampled.window if each.phase == phase]
            seconds, named = sum((each.seconds for each in samples), 0.0), sum_parts(samples)
            phases[phase] = PhaseTime(seconds, seconds / total if total else None, None, named)
        if not phases["data"].seconds:
            phases["data"] = NOT_MEASURED
        return Window(0, total, phases, 0, 0)

    @cached_property
    def whole_run(self) -> Split:
        """The rest of the run was not seen."""
        return Split(0, 0.0, dict.fromkeys(PHASES, NOT_MEASURED))


def estimate_phase(stack: Stack) -> tuple[str, str]:
    frames = [f"{file}:{function}".replace("\\", "/") for file, _, function in stack]
    matches = (
        (phase, part) for phase, part, pattern in LIBRARY_FRAMES if any(map(pattern.search, frames))
    )
    phase, part = next(matches, ("other", ""))
    if phase in CLAIMS or part in ("backward", "optimizer"):
        return phase, part
    if any(is_validation_name(name) for file, _, name in stack if "/torch/" not in file):
        return "validation", {"data": "data", "compute": part}.get(phase, "metrics")
    return phase, name_loading_part(stack) if phase == "data" else part


def _score_as_trainer(counts: Counter[Stack]) -> tuple[int, int]:
    """Under a launcher such as torchrun, the trainer is a descendant of the process named."""
    training = ("data", "compute", "validation")
    seen = sum(count for stack, count in counts.items() if estimate_phase(stack)[0] in training)
    return seen, len(counts)
