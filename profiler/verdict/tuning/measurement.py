"""One run of the command, reduced to what the search decides by."""

from dataclasses import dataclass, field

from ...analysis.assemble import Analysis
from ...analysis.costs import OCCASIONAL
from ..comparison.runs import measure_run

COMPUTE = "compute"
WORKER_START = "worker start"
VALIDATION_DATA = "validation data"


@dataclass(frozen=True, kw_only=True)
class Measurement:
    # Per iteration. Work that comes now and then is spread over its period, wherever the window
    # happens to fall.
    seconds: dict[str, float]
    iterations: int
    wall_seconds: float
    warm_up_seconds: float = 0.0  # from the command's start to the window's
    every: dict[str, float] = field(default_factory=dict)  # the period of each occasional phase
    samples: float | None = None  # per iteration
    # What competes with compute for the cores.
    workers: tuple[int, ...] = ()
    threads: int | None = None
    losses: list[float] = field(default_factory=list)

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def seconds_in(self, phase: str) -> float:
        parts = {"data": WORKER_START, "validation": VALIDATION_DATA}
        return self.seconds.get(phase, 0.0) + self.seconds.get(parts.get(phase, ""), 0.0)


def measure(analysis: Analysis, wall_seconds: float) -> Measurement:
    costs, measured = measure_run(analysis), analysis.measured
    seconds = dict(costs.steady)
    for phase, recurrence in costs.recurring.items():
        seconds[WORKER_START if phase == "data" else phase] = recurrence.seconds_per_iteration
    seconds[VALIDATION_DATA] = seconds["validation"] * costs.validation_reading
    seconds["validation"] -= seconds[VALIDATION_DATA]

    facts = measured.process.facts
    before_window = float(measured.timeline.seconds.loc[: measured.bounds[0]].to_numpy().sum())
    loaders = [site.loader for site in measured.process.sites.values() if site.loader]
    # After the window, runs end their epochs at different places, and so draw other batches.
    stop = measured.bounds[1]
    batches = max(stop, int(measured.timeline.batches[:stop].sum()))
    return Measurement(
        seconds=seconds,
        iterations=measured.timeline.iterations,
        wall_seconds=wall_seconds,
        warm_up_seconds=(measured.setup_seconds or 0) + before_window,
        every={p: costs.recurring[p].period for p in OCCASIONAL if costs.recurring[p].seconds},
        samples=costs.workload.nominal_samples,
        workers=tuple(sorted({loader.workers for loader in loaders})),
        threads=facts.get("settings", {}).get("threads"),
        losses=[float.fromhex(text) for text in facts.get("losses", ())[:batches]],
    )
