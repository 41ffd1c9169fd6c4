"""Measures what this machine can do, outside the run, and remembers it for later runs."""

import contextlib
import hashlib
import os
import platform
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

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

_MOST_SECONDS = 60
# A measurement that got less than this of its cores is made again after the next few runs.
_CALM_SHARE = 0.8
_MOST_ATTEMPTS = 4
# glibc would map large results afresh, and whether a call pays for those pages is a matter of luck.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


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


def store_peak(launch: Path) -> None:
    """Called once the command has ended. What cannot be measured is only left unknown."""
    traced = _find_traced_process(launch)
    peak = _find_peak(launch, traced) if traced else None
    if traced is not None and peak is not None:
        layout.write_json(
            launch / RATES, Rates(peak, _retime(traced, peak) if traced.device == "cpu" else [])
        )


def _retime(traced: _Traced, peak: Peak) -> list[Retimed]:
    # numpy is slow to load, and the launcher starts the command without it.
    from ...traces import read_trace
    from .slow_operators import list_suspects

    try:
        calls = list_suspects(read_trace(traced.file), peak, traced.has_subnormals)
    except ProfilerError:
        return []
    return _ask(traced.interpreter, peak.threads, calls).retimed if calls else []


def _find_peak(launch: Path, traced: _Traced) -> Peak | None:
    about, interpreter = traced.about, traced.interpreter
    threads = max(1, min(interpreter.threads, round(count_usable_cores(psutil.Process()))))
    processor = (
        traced.device_name or layout.read_json(launch / layout.LAUNCH, Launch).machine.processor
    )
    key = repr((platform.node(), processor, about.torch, threads)).encode()
    file = _find_cache() / f"peak-{hashlib.sha256(key).hexdigest()[:16]}.json"
    cached = None
    with contextlib.suppress(ProfilerError):
        cached = layout.read_json(file, _Cached)
    if cached is None or cached.attempts_left > 0:
        answer = _ask(interpreter, threads, [], traced.device)
        if answer.peak is not None:
            is_calm = answer.cores >= _CALM_SHARE * threads or traced.device != "cpu"
            cached = _keep_best(cached, answer.peak, is_calm)
            with contextlib.suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                layout.write_json(file, cached)
    return cached.peak if cached else None


def _find_cache() -> Path:
    if folder := os.environ.get("TRAINPROF_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trainprof")


def _find_traced_process(launch: Path) -> _Traced | None:
    """One that trained on the processor, or on a device whose peak is not published."""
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


def _ask(
    interpreter: Interpreter, threads: int, calls: list[dict[str, Any]], device: str = "cpu"
) -> _Answer:
    """For the calls' times, or else for the peak. Nothing of the user's project is imported."""
    request = {"paths": interpreter.paths, "threads": threads, "calls": calls, "device": device}
    try:
        output = subprocess.run(
            [interpreter.executable, "-I", "-B", OWN_FOLDER + "speed_test.py"],
            input=msgspec.json.encode(request),
            env={name: x for name, x in os.environ.items() if name != settings.VARIABLE}
            | _KEEP_MEMORY,
            capture_output=True,
            timeout=_MOST_SECONDS,
            check=True,
        ).stdout
        return msgspec.json.decode(output.strip().rpartition(b"\n")[2], type=_Answer)
    except (OSError, subprocess.SubprocessError, msgspec.MsgspecError):
        return _Answer()


def _keep_best(cached: _Cached | None, peak: Peak, was_calm: bool) -> _Cached:
    old = cached.peak if cached else peak
    rates = {
        precision: max(rate, old.flops_per_second.get(precision, 0.0))
        for precision, rate in peak.flops_per_second.items()
    }
    best = Peak(peak.threads, rates, max(peak.bytes_per_second, old.bytes_per_second))
    left = cached.attempts_left if cached else _MOST_ATTEMPTS
    return _Cached(best, 0 if was_calm else left - 1)
