"""What the operating system says of a process and its limits. Linux says the most."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from ...store.resource_log import Limits

_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY = re.compile(r"VmHWM:\s*(\d+) kB.*VmRSS:\s*(\d+) kB", re.DOTALL)


def list_cores(process: psutil.Process) -> list[int]:
    if hasattr(process, "cpu_affinity"):
        return process.cpu_affinity()
    return list(range(psutil.cpu_count() or 1))


def count_usable_cores(process: psutil.Process) -> float:
    return read_limits(process.pid, len(list_cores(process))).cores


def read_limits(pid: int, cores: int) -> Limits:
    return apply_cgroups(
        Limits(cores, psutil.virtual_memory().total), _read(f"/proc/{pid}/cgroup"), _CGROUPS
    )


def apply_cgroups(limits: Limits, membership: str, mount: Path) -> Limits:
    """Lower the limits to those of the process's cgroups, of version 1 or 2, and their parents."""
    cores, memory_bytes = limits.cores, limits.memory_bytes
    for folder in _list_cgroups(membership, mount):
        quota = _read(folder / "cpu.max").split() or [
            _read(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(quota) == 2 and all(word.isdecimal() and int(word) for word in quota):
            cores = min(cores, int(quota[0]) / int(quota[1]))
        most = (_read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")).strip()
        if most.isdecimal():
            memory_bytes = min(memory_bytes, int(most))
    return Limits(cores, memory_bytes)


def read_memory(process: psutil.Process) -> tuple[int, int]:
    """Resident bytes now, and at their highest where the system keeps that."""
    if found := _MEMORY.search(_read(f"/proc/{process.pid}/status")):
        return int(found[2]) * 1024, int(found[1]) * 1024
    resident = process.memory_info().rss
    return resident, resident


def read_storage_bytes(process: psutil.Process) -> int | None:
    try:
        return process.io_counters().read_bytes
    # macOS has no such method, and some sandboxes give an empty or partial file.
    except (AttributeError, OSError, RuntimeError, ValueError, psutil.Error):
        return None


def read_queued_seconds(pid: int) -> float | None:
    """The time that the process's threads were ready to run, but waited for a core."""
    rows = [_read(path).split() for path in glob.glob(f"/proc/{pid}/task/*/schedstat")]
    return sum(int(row[1]) for row in rows if len(row) > 1) / 1e9 if any(rows) else None


def count_page_faults(pid: int) -> int | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return int(fields[7]) if len(fields) > 7 else None


def read_idle_seconds(cores: list[int]) -> float:
    times = psutil.cpu_times(percpu=True)
    # A container may show only its own cores, numbered anew.
    own = [times[core] for core in cores] if max(cores, default=0) < len(times) else times
    return float(sum(each.idle + getattr(each, "iowait", 0.0) for each in own))


def count_memory_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", _read("/proc/vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def find_file_system(path: Path) -> str | None:
    real = path.resolve()
    mounts = [each for each in psutil.disk_partitions(True) if real.is_relative_to(each.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest.fstype if nearest else None


def _list_cgroups(membership: str, mount: Path) -> Iterator[Path]:
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
            inner = Path(path.lstrip("/"))
            yield from (mount / controllers / each for each in (inner, *inner.parents))


def _read(path: str | Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
