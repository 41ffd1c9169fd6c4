"""One run as it is compared: its costs, its work, and how much it may vary."""

import math
from dataclasses import dataclass

import pandas as pd

from ...analysis.assemble import Analysis
from ...analysis.memory.footprints import storage_read_bytes
from ...analysis.noise import measure_noise
from ...analysis.timeline.labels import VALIDATION_DATA, WORKER_START, Label
from ...analysis.timeline.recurrence import Recurrence
from ...analysis.workload import Workload, measure_workload
from ...inside.phases import OCCASIONAL, STEADY
from .statistics import ASSUMED_NOISE, t_quantile

_BLOCK_ITERATIONS = 8  # Shorter blocks mostly show the noise of single iterations.
# Other load on the host hardly touches a device's own work.
_DEVICE_NOISE = 0.02


@dataclass(frozen=True)
class RunFigures:
    """Seconds are per iteration."""

    analysis: Analysis
    workload: Workload
    steady: dict[str, float]  # from the window or a rehearsal's job, without the workers' start
    compute_parts: dict[str, float]  # likewise: forward, backward, ...
    recurring: dict[str, Recurrence]  # from the whole run; under `data`, the workers' start
    validation_reading: float  # the share of validation that waits for its data
    noise: dict[str, float]  # for each phase and part, the relative standard deviation to assume
    total_noise: float
    storage_bytes: float | None  # per iteration

    @property
    def has_finished(self) -> bool:
        return self.analysis.measured.has_finished

    @property
    def tokens_per_sample(self) -> float | None:
        """Without padding."""
        rates = self.analysis.report.throughput
        if rates is None or not rates.tokens_per_second or not rates.samples_per_second:
            return None
        return rates.tokens_per_second / rates.samples_per_second

    @property
    def traced_iterations(self) -> int:
        """The iterations that the trace covers. In an imported trace that is all of them."""
        measured = self.analysis.measured
        return measured.traced_count or len(measured.traced.iterations if measured.traced else ())

    @property
    def device_seconds(self) -> float | None:
        traced = self.analysis.measured.traced
        if traced is None or not len(traced.work.device) or not self.traced_iterations:
            return None
        return traced.work.device.merge().seconds / self.traced_iterations


def measure_run(analysis: Analysis) -> RunFigures:
    measured, steady = analysis.measured, analysis.costs.steady
    stop = measured.bounds[1]
    validation = analysis.report.whole_run.phases["validation"]
    assumed = _assume_noise(analysis)
    read = storage_read_bytes(measured)
    window = measured.timeline.seconds.loc[steady.index]
    parts = _list_compute_parts(window)
    by_label = {Label(*x): float(window[x].mean()) for x in window.columns.to_flat_index()}
    if measured.rehearsed is not None:
        by_label = {x: y / analysis.report.iterations for x, y in analysis.costs.seconds.items()}
    by_label.pop(WORKER_START, None)
    return RunFigures(
        analysis=analysis,
        workload=measure_workload(measured, len(analysis.peers), stop - len(steady), stop),
        steady={phase: sum(y for x, y in by_label.items() if x.phase == phase) for phase in STEADY},
        compute_parts={part: by_label.get(Label("compute", part), 0.0) for part in parts},
        recurring=analysis.costs.recurring,
        validation_reading=validation.parts.get(VALIDATION_DATA.part, 0)
        / (validation.seconds or 1),
        noise=dict.fromkeys(OCCASIONAL, assumed)
        | {phase: max(assumed, _measure_scatter(steady[phase])) for phase in STEADY}
        | {part: max(assumed, _measure_scatter(seconds)) for part, seconds in parts.items()},
        total_noise=max(assumed, _measure_scatter(steady.sum(axis=1))),
        storage_bytes=None if read is None else read / measured.window.iterations,
    )


def _list_compute_parts(seconds: pd.DataFrame) -> dict[str, "pd.Series[float]"]:
    labels = [Label(*column) for column in seconds.columns.to_flat_index()]
    return {
        label.part: seconds[label]
        for label in labels
        if label.phase == "compute" and label.part and seconds[label].any()
    }


def _assume_noise(analysis: Analysis) -> float:
    device = analysis.report.device
    if device is None or not device.busy_seconds or not device.span_seconds:
        return ASSUMED_NOISE
    busy = device.busy_seconds / device.span_seconds
    return busy * _DEVICE_NOISE + (1 - busy) * ASSUMED_NOISE


def _measure_scatter(seconds: "pd.Series[float]") -> float:
    """How much whole runs may vary, judged by the blocks of iterations within one.

    A slow spell of the machine can outlast a window, so averaging them would promise too much.
    """
    if (noise := measure_noise(seconds)) is None:
        return 0.0
    # The noise of single iterations does average out, so short blocks count for less.
    kept = math.sqrt(min(1.0, len(seconds) / noise.blocks / _BLOCK_ITERATIONS))
    return noise.deviation * kept * t_quantile(max(2, noise.blocks - 1)) / t_quantile(math.inf)
