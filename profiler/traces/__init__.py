"""Read torch.profiler traces and compute on them. Needs neither torch nor pandas."""

from .events import Trace
from .operators import Kernel, Operator, tabulate_kernels, tabulate_operators
from .phases import Span, find_phase_spans
from .reader import read_trace

__all__ = [
    "Kernel",
    "Operator",
    "Span",
    "Trace",
    "find_phase_spans",
    "read_trace",
    "tabulate_kernels",
    "tabulate_operators",
]
