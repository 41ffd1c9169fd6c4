"""Read torch.profiler traces and compute on them. Needs neither torch nor pandas."""

from .breakdown import Breakdown, break_down_steps
from .device import DeviceIdle, DeviceTime, attribute_idle, measure_device
from .events import Trace
from .operators import Kernel, Operator, tabulate_kernels, tabulate_operators
from .phases import Span, find_phase_spans
from .precision import Precision, measure_precision
from .reader import read_trace
from .runtime import Copies, Launches, Sync, measure_launches, tabulate_copies, tabulate_syncs
from .steps import Step, Timeline, split_steps

__all__ = [
    "Breakdown",
    "Copies",
    "DeviceIdle",
    "DeviceTime",
    "Kernel",
    "Launches",
    "Operator",
    "Precision",
    "Span",
    "Step",
    "Sync",
    "Timeline",
    "Trace",
    "attribute_idle",
    "break_down_steps",
    "find_phase_spans",
    "measure_device",
    "measure_launches",
    "measure_precision",
    "read_trace",
    "split_steps",
    "tabulate_copies",
    "tabulate_kernels",
    "tabulate_operators",
    "tabulate_syncs",
]
