"""Read torch.profiler traces and compute on them. Needs neither torch nor pandas."""

from .collectives import Collectives, find_exposed, measure_collectives
from .device_activity import (
    DeviceIdle,
    DeviceTime,
    attribute_idle,
    keep_launched,
    measure_device,
    measure_lags,
)
from .events import Trace
from .flops import Work, count_work, measure_device_seconds
from .gpu_rates import Peaks, find_peaks
from .operators import Kernel, Operator, tabulate_kernels, tabulate_operators
from .phases import Span, find_phase_spans
from .precision import Precision, measure_precision
from .reader import read_trace
from .replay import WHAT_IFS, Gain, Replay, Segment, build_replay
from .runtime import (
    Copies,
    Launches,
    Sync,
    measure_launches,
    tabulate_blocking,
    tabulate_copies,
    tabulate_syncs,
)
from .shapes import Input
from .steps import Step, Timeline, split_steps

__all__ = [
    "WHAT_IFS",
    "Collectives",
    "Copies",
    "DeviceIdle",
    "DeviceTime",
    "Gain",
    "Input",
    "Kernel",
    "Launches",
    "Operator",
    "Peaks",
    "Precision",
    "Replay",
    "Segment",
    "Span",
    "Step",
    "Sync",
    "Timeline",
    "Trace",
    "Work",
    "attribute_idle",
    "build_replay",
    "count_work",
    "find_exposed",
    "find_peaks",
    "find_phase_spans",
    "keep_launched",
    "measure_collectives",
    "measure_device",
    "measure_device_seconds",
    "measure_lags",
    "measure_launches",
    "measure_precision",
    "read_trace",
    "split_steps",
    "tabulate_blocking",
    "tabulate_copies",
    "tabulate_kernels",
    "tabulate_operators",
    "tabulate_syncs",
]
