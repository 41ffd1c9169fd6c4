"""Measures, after the run, this machine's peak and what the run's slow operators could do.

`inside/speed_test.py` takes the times. The peak is cached for later runs.
"""

import contextlib
import hashlib
import math
import os
import platform
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import psutil

from ...errors import ProfilerError
from ...inside import settings
from ...inside.frames import OWN_FOLDER
from ...store import folder as layout
from ...store.facts import Interpreter, convert_fact
from ...store.notes import NoteReader
from ...store.rates import RATES, Peak, Rates, Retimed
from ...store.records import Fact, Launch, ProcessNote
from .system import count_usable_cores

if TYPE_CHECKING:
    from ...traces import Trace

_TIMEOUT_SECONDS = 60
# A measurement that got less than this share of its cores is made again after the next few runs.
_LEAST_SHARE_OF_CORES = 0.8
_MOST_ATTEMPTS = 4
# glibc would map large results afresh, and whether a call pays for those pages is a matter of luck.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}

# These operators can be timed on made-up inputs: any values are valid, and take the same time.
_REPEATABLE = re.compile(
    r"^aten::(convolution(_backward)?|(add|b|badd)?mm|\w*(pool|upsample_\w+)2d\w*"
    r"|(native_)?(batch|group)_norm(_backward)?|_scaled_dot_product_flash\w+)$"
)
# For each change that is tried, the share of the fp32 roofline under which an operator is slow.
_SLOW_SHARE = {"fp32": 0.5, "subnormal": 0.25, "channels-last": 0.1}
_LEAST_SLOW_SHARE = 0.15  # of all operators' time
_LEAST_CALL_SECONDS = 2e-4  # A briefer call is mostly overhead, whatever its inputs are like.
_MOST_CALLS = 32


class _Cached(msgspec.Struct):
    peak: Peak
    attempts_left: int


class _Answer(msgspec.Struct):
    peak: Peak | None = None
    cores: float = 0.0  # those that the measurement got
    retimed: list[Retimed] = []


class _Traced(NamedTuple):
    file: Path
    about: ProcessNote
    interpreter: Interpreter
    has_subnormals: bool
    device: str
    device_name: str | None


class _Operator(NamedTuple):
    """The calls of one operator on the same inputs."""

    call: dict[str, Any]  # as the speed test takes it
    seconds: float  # of them all
    changes: list[str]  # that could alter its speed
    slow_for: list[str]  # those of the changes for which it counts as slow


def store_rates(launch: Path) -> None:
    """Called once the command has ended. What cannot be measured is only left unknown."""
    traced = _find_traced_process(launch)
    peak = _find_peak(launch, traced) if traced else None
    if traced is not None and peak is not None:
        retimed = _retime_slow_operators(traced, peak) if traced.device == "cpu" else []
        layout.write_json(launch / RATES, Rates(peak, retimed))


def _find_peak(launch: Path, traced: _Traced) -> Peak | None:
    about, interpreter = traced.about, traced.interpreter
    threads = max(1, min(interpreter.threads, round(count_usable_cores(psutil.Process()))))
    machine = layout.read_json(launch / layout.LAUNCH, Launch).machine
    processor = traced.device_name or machine.processor
    key = repr((platform.node(), processor, about.torch, threads)).encode()
    file = _find_cache() / f"peak-{hashlib.sha256(key).hexdigest()[:16]}.json"
    cached = None
    with contextlib.suppress(ProfilerError):
        cached = layout.read_json(file, _Cached)
    if cached is None or cached.attempts_left > 0:
        answer = _run_speed_test(interpreter, threads, [], traced.device)
        if answer.peak is not None:
            had_cores = answer.cores >= _LEAST_SHARE_OF_CORES * threads or traced.device != "cpu"
            cached = _keep_best(cached, answer.peak, had_cores)
            with contextlib.suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                layout.write_json(file, cached)
    return cached.peak if cached else None


def _find_cache() -> Path:
    if folder := os.environ.get("TRAINPROF_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trainprof")


def _find_traced_process(launch: Path) -> _Traced | None:
    """A process that trained on the processor, or on a device whose peak is not published."""
    for trace in sorted(launch.glob(f"*{layout.OPERATORS_SUFFIX}")):
        pid = trace.name.removesuffix(layout.OPERATORS_SUFFIX)
        notes = NoteReader(launch / f"{pid}.notes").read_new()
        facts = {note.name: note.value for note in notes if isinstance(note, Fact)}
        about = next((note for note in notes if isinstance(note, ProcessNote)), None)
        interpreter = convert_fact(facts.get("interpreter"), Interpreter)
        device = next((each for each in facts.get("devices", []) if each != "cpu"), "cpu")
        name = facts.get("device_name")
        if about and interpreter and (device == "cpu" or (name and not _is_published(name))):
            return _Traced(trace, about, interpreter, "subnormals" in facts, device, name)
    return None


def _is_published(device_name: str) -> bool:
    from ...traces import find_peaks

    return find_peaks(device_name) is not None


def _run_speed_test(
    interpreter: Interpreter, threads: int, calls: list[dict[str, Any]], device: str = "cpu"
) -> _Answer:
    """Time the calls, or with none, measure the peak. None of the user's code is imported."""
    request = {"paths": interpreter.paths, "threads": threads, "calls": calls, "device": device}
    try:
        output = subprocess.run(
            [interpreter.executable, "-I", "-B", OWN_FOLDER + "speed_test.py"],
            input=msgspec.json.encode(request),
            env={name: x for name, x in os.environ.items() if name != settings.VARIABLE}
            | _KEEP_MEMORY,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        ).stdout
        return msgspec.json.decode(output.strip().rpartition(b"\n")[2], type=_Answer)
    except (OSError, subprocess.SubprocessError, msgspec.MsgspecError):
        return _Answer()


def _keep_best(cached: _Cached | None, peak: Peak, had_cores: bool) -> _Cached:
    old = cached.peak if cached else peak
    rates = {
        precision: max(rate, old.flops_per_second.get(precision, 0.0))
        for precision, rate in peak.flops_per_second.items()
    }
    best = Peak(peak.threads, rates, max(peak.bytes_per_second, old.bytes_per_second))
    left = cached.attempts_left if cached else _MOST_ATTEMPTS
    return _Cached(best, 0 if had_cores else left - 1)


def _retime_slow_operators(traced: _Traced, peak: Peak) -> list[Retimed]:
    """The evidence of `slow-operator`. Empty unless slow operators take much of the time."""
    from ...traces import read_trace  # The launcher starts the command without loading numpy.

    try:
        trace = read_trace(traced.file)
    except ProfilerError:
        return []
    operators = _list_operators(trace, peak, traced.has_subnormals)
    least = _LEAST_SLOW_SHARE * trace.operators.duration_ns[trace.operator_parents < 0].sum() / 1e9
    wanted = [
        x for x in _SLOW_SHARE if sum(y.seconds for y in operators if x in y.slow_for) > least
    ]
    # A change applies to the whole model, so it is tried on the operators that ran well too.
    calls = [
        each.call | {"changes": changes}
        for each in operators
        if (changes := [change for change in each.changes if change in wanted])
    ]
    if not calls:
        return []
    return _run_speed_test(traced.interpreter, peak.threads, calls[:_MOST_CALLS]).retimed


def _list_operators(trace: "Trace", peak: Peak, has_subnormals: bool) -> list[_Operator]:
    """Those that can be timed again, the costliest first."""
    from ...traces import count_work

    events, work, rates = trace.operators, count_work(trace), peak.flops_per_second
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row in trace.select(events, _REPEATABLE.match).nonzero()[0].tolist():
        if work.owner[row] == row:
            groups[events.name[row], events.inputs[row]].append(row)
    operators = []
    for rows in groups.values():
        row, lengths = rows[0], (events.duration_ns[rows] / 1e9).tolist()
        name, inputs, seconds = (
            trace.names[events.name[row]],
            trace.read_inputs(row),
            median(lengths),
        )
        flops, precision = work.flops[row], work.precision[row]
        if not inputs or not seconds or math.isnan(flops) or "fp32" not in rates:
            continue
        applies = {
            "fp32": precision in ("bf16", "fp16") and rates.get(precision, 0) < rates["fp32"],
            "subnormal": has_subnormals and flops > 0,
            "channels-last": "dot_product" not in name
            and any(len(each.dims) == 4 for each in inputs)
            and all(each.layout != "channels-last" for each in inputs),
        }
        changes = [change for change in applies if applies[change]]
        share = max(flops / rates["fp32"], work.moved_bytes[row] / peak.bytes_per_second) / seconds
        slow_for = [x for x in changes if share < _SLOW_SHARE[x] and seconds >= _LEAST_CALL_SECONDS]
        call = {"name": name, "shapes": work.shapes[row], "inputs": [x._asdict() for x in inputs]}
        operators.append(_Operator(call, sum(lengths), changes, slow_for))
    return sorted(operators, key=lambda each: -each.seconds)
