"""Read torch.profiler traces and compute on them. Needs neither torch nor pandas."""

from .collectives import Collectives, find_exposed, measure_collectives
from .device_activity import attribute_idle, keep_launched, measure_device, measure_lags
from .events import Trace
from .flops import Work, count_work
from .gpu_rates import find_peaks
from .operators import Kernel, Operator, tabulate_kernels, tabulate_operators
from .phases import Span
from .precision import measure_precision
from .reader import read_trace
from .replay.critical_path import Segment
from .replay.prediction import Replay, build_replay
from .replay.what_if import WHAT_IFS
from .runtime import measure_launches, tabulate_blocking, tabulate_copies, tabulate_syncs
from .shapes import Input
from .steps import Timeline, split_steps

__all__ = [
    "WHAT_IFS",
    "Collectives",
    "Input",
    "Kernel",
    "Operator",
    "Replay",
    "Segment",
    "Span",
    "Timeline",
    "Trace",
    "Work",
    "attribute_idle",
    "build_replay",
    "count_work",
    "find_exposed",
    "find_peaks",
    "keep_launched",
    "measure_collectives",
    "measure_device",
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
