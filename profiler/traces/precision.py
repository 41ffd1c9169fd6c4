"""The number format of matrix and convolution kernels, as far as their names tell it."""

import re

import msgspec

from .events import Kind, Trace
from .intervals import Mask

# fbgemm is a library of embedding kernels, and "convert" is no convolution.
_MATRIX = re.compile(
    r"(?<!fb)gem[mv]|conv(?!ers|ert)|[dw]grad|fprop|winograd|_[sh]\d*cudnn|xmma|nvjet|^Cijk_"
    r"|fmha|flash_(fwd|bwd)|sdpa",
    re.IGNORECASE,
)
# The first that matches wins, since a 16-bit kernel also names the fp32 that it accumulates in.
_FORMATS = {
    "half": re.compile(
        r"fp?16|half|bfloat|fp8|e4m3|e5m2|hgemm|_h\d{3,}|s(884|16816|161616)|nvjet_(sm\d+_)?[htqr]"
        r"|^Cijk_\w{4}_\w{4}_(H|B|F8)",
        re.IGNORECASE,
    ),
    "tf32": re.compile(r"tf32|tfloat32|s1688|nvjet_(sm\d+_)?s|^Cijk_\w{4}_\w{4}_S_MX"),
    "fp32": re.compile(r"sgem[mv]|scudnn|\bfloat\b|f32f32|fp32|_f32_|^Cijk_\w{4}_\w{4}_S"),
}


class Precision(msgspec.Struct, frozen=True):
    """Device time in matrix, convolution and attention kernels, by number format.

    Kernels of one format that overlap on several streams count once.
    """

    fp32_seconds: float
    tf32_seconds: float
    half_seconds: float  # 16 bits or fewer.


def measure_precision(trace: Trace) -> Precision | None:
    """None if no kernel's name tells its format."""
    seconds = {name: trace.device[match_format(trace, name)].merge().seconds for name in _FORMATS}
    if not any(seconds.values()):
        return None
    return Precision(seconds["fp32"], seconds["tf32"], seconds["half"])


def match_matrix_kernels(trace: Trace) -> Mask:
    """Which device events are matrix, convolution or attention kernels."""
    found: Mask = (trace.device.kind == Kind.KERNEL) & trace.select(trace.device, _MATRIX.search)
    return found


def match_format(trace: Trace, wanted: str) -> Mask:
    """Which device events are matrix kernels in this format: half, tf32 or fp32."""

    def is_wanted(kernel: str) -> bool:
        return next((name for name in _FORMATS if _FORMATS[name].search(kernel)), None) == wanted

    return match_matrix_kernels(trace) & trace.select(trace.device, is_wanted)
