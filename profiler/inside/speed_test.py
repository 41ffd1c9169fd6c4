"""Times torch on this machine. It is a script, run by the user's Python once the run is over.

It reads a request as JSON on stdin, and prints the answer as JSON.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

_TYPES = {"fp32": "float32", "fp64": "float64", "bf16": "bfloat16", "fp16": "float16"}
_SIZES = (64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192)
_SECONDS_EACH = 0.06  # for which one call is repeated
_LONG_ENOUGH_SECONDS = 0.004  # Brief calls can slip between other processes' turns.
_RETIMING_SECONDS = 4.0  # for all the slow operators together
_MOST_ELEMENTS = 2**27  # of a made-up input
_STREAMED_BYTES = 2**26  # each of two arrays: more than most caches hold


def _now() -> float:
    """One thread's own time leaves out other processes' turns, where it is counted finely."""
    torch = sys.modules["torch"]
    if (device := torch.get_default_device().type) != "cpu":
        getattr(torch, device).synchronize()
    is_alone = sys.platform == "linux" and torch.get_num_threads() == 1 and device == "cpu"
    return time.process_time() if is_alone else time.perf_counter()


def time_best(call: Callable[[], object], seconds: float = _SECONDS_EACH) -> float:
    """Other processes only ever slow a call, so the fastest is the truest."""
    best, calls, deadline = math.inf, 0, time.perf_counter() + seconds
    while calls < 2 or time.perf_counter() < deadline:
        started = _now()
        call()
        best, calls = min(best, _now() - started), calls + 1
    return best


def measure_peak(torch: Any) -> dict[str, Any]:
    rates = {}
    for precision, name in _TYPES.items():
        # Products and convolutions go to different libraries, and either may be the faster.
        found = [
            _measure_rate(make, torch, getattr(torch, name)) for make in (_multiply, _convolve)
        ]
        if max(found):
            rates[precision] = max(found)
    if torch.get_default_device().type == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = True
        rates["tf32"] = _measure_rate(_multiply, torch, torch.float32)
    source, target = torch.ones(2, _STREAMED_BYTES // 4)
    return {
        "threads": torch.get_num_threads(),
        "flops_per_second": rates,
        "bytes_per_second": 3 * _STREAMED_BYTES / time_best(lambda: target.add_(source)),
    }


def _measure_rate(
    make: Callable[..., tuple[Callable[[], object], int]], torch: Any, dtype: Any
) -> float:
    """The rate at the first size that takes long enough, which suits any processor."""
    try:
        for size in _SIZES:
            call, flops = make(torch, dtype, size)
            if (
                time_best(call, 0) > _LONG_ENOUGH_SECONDS
                and time_best(call, 0.02) > _LONG_ENOUGH_SECONDS / 2
            ):
                break
        return flops / time_best(call, _SECONDS_EACH * (4 if dtype == torch.float32 else 1))
    except RuntimeError:  # This torch lacks the precision.
        return 0.0


def _multiply(torch: Any, dtype: Any, size: int) -> tuple[Callable[[], object], int]:
    left, right, result = torch.rand(3, size, size).to(dtype)
    return functools.partial(torch.mm, left, right, out=result), 2 * size**3


def _convolve(torch: Any, dtype: Any, size: int) -> tuple[Callable[[], object], int]:
    images, channels = max(1, size // 64), min(128, size // 4)
    source, weight = (
        torch.rand(shape).to(dtype, memory_format=torch.channels_last)
        for shape in ((images, channels, 30, 30), (channels, channels, 3, 3))
    )
    return functools.partial(torch.conv2d, source, weight), 2 * images * 28**2 * weight.numel()


def retime(torch: Any, call: dict[str, Any]) -> dict[str, float]:
    """The call's seconds on fresh inputs, as they were and with each change, timed in turn."""
    operator = getattr(torch.ops.aten, call["name"].removeprefix("aten::")).default
    names = [argument.name for argument in operator._schema.arguments]
    calls = {}
    for change in ("same", *call["changes"]):
        inputs = _make_inputs(torch, call["inputs"], change)
        calls[change] = functools.partial(operator, **dict(zip(names, inputs, strict=False)))
    seconds = {change: time_best(each, 0.005) for change, each in calls.items()}
    for _ in range(3 if sum(seconds.values()) < 0.05 else 0):  # Quick calls get more rounds.
        seconds = {change: min(seconds[change], time_best(calls[change], 0)) for change in calls}
    return seconds


def _make_inputs(torch: Any, inputs: list[dict[str, Any]], change: str) -> list[Any]:
    made = []
    for each in inputs:
        precision, dims = each["dtype"], each["dims"]
        if precision is None:
            made.append(each["value"])
            continue
        if math.prod(dims) > _MOST_ELEMENTS:
            raise MemoryError
        dtype = getattr(torch, _TYPES.get(precision, precision))
        if change == "fp32" and dtype.is_floating_point:
            dtype = torch.float32
        # An expanded tensor cannot be filled.
        strides = each["strides"] if all(each["strides"] or [0]) else None
        tensor = torch.empty_strided(dims, strides or torch.empty(dims).stride(), dtype=dtype)
        tensor = tensor.uniform_(0.5, 1) if dtype.is_floating_point else tensor.zero_()
        if change == "channels-last" and len(dims) == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        made.append(tensor)
    if change == "subnormal":
        weight = [x for x, each in zip(made, inputs, strict=True) if len(each["dims"]) > 1][-1]
        weight *= torch.finfo(weight.dtype).tiny / 64
    return made


def main() -> None:
    request = json.load(sys.stdin)
    sys.path += request["paths"]
    torch = importlib.import_module("torch")
    torch.set_num_threads(request["threads"])
    if request["device"] != "cpu":
        torch.set_default_device(request["device"])
        torch.backends.cudnn.allow_tf32 = False
    answer: dict[str, Any] = {}
    if not request["calls"]:
        started, used = time.perf_counter(), time.process_time()
        answer["peak"] = measure_peak(torch)
        answer["cores"] = (time.process_time() - used) / (time.perf_counter() - started)
    answer["retimed"], deadline = [], time.perf_counter() + _RETIMING_SECONDS
    for call in request["calls"]:
        if time.perf_counter() < deadline:
            with contextlib.suppress(Exception):  # A trace lacks some kinds of argument.
                answer["retimed"].append({**call, "seconds": retime(torch, call)})
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()
