"""Records the memory and CPU time of trainers and their workers, from outside them."""

import contextlib
import os
import threading
import time
from pathlib import Path

import psutil

from ...store.resource_log import SUFFIX, Kills, Reading, append_rows
from . import system
from .data_files import examine_data

_LEAST_INTERVAL_NS = 10**8
# After capture, readings thin out: the next is due when the run is this much older.
_INTERVAL_GROWTH = 0.005
_NOTABLE_PEAK = 1.005  # A peak that has risen by this factor is recorded at once.
# Measuring the workers' private memory walks their page tables. That gets this share of one core,
# and the larger one while the memory grows by this factor, when a stale figure would be too low.
_WALK_CORE_SHARE, _GROWING_CORE_SHARE, _NOTABLE_GROWTH = 0.005, 0.1, 1.01
_EXAMINE_SECONDS = 2.0  # the longest wait for `examine_data`


class UsageRecorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recorders: dict[int, _ProcessRecorder] = {}
        self._kills = system.count_memory_kills()
        self._data_thread: threading.Thread | None = None

    def poll(
        self, trainers: dict[int, list[psutil.Process]], is_captured: bool, least_seconds: float
    ) -> None:
        """Take a reading if one is due. `trainers` maps each one's pid to its workers."""
        interval_ns = max(_LEAST_INTERVAL_NS, int(least_seconds * 1e9))
        for pid, workers in trainers.items():
            if pid not in self._recorders:
                self._recorders[pid] = _ProcessRecorder(pid, self._folder / f"{pid}{SUFFIX}")
            self._recorders[pid].poll(workers, is_captured, interval_ns)
        if is_captured and self._data_thread is None:
            self._examine_data()

    def finish(self) -> None:
        if (kills := system.count_memory_kills() - self._kills) > 0:
            for recorder in self._recorders.values():
                append_rows(recorder.path, [Kills(kills)])
        self._examine_data()

    def _examine_data(self) -> None:
        """The data may lie on a mount that hangs, so a daemon thread reads it."""
        if self._data_thread is None:
            self._data_thread = threading.Thread(
                target=examine_data, args=[self._folder], daemon=True
            )
            self._data_thread.start()
        self._data_thread.join(_EXAMINE_SECONDS)


class _ProcessRecorder:
    def __init__(self, pid: int, path: Path) -> None:
        self.path = path
        self._process: psutil.Process | None = None
        self._cores: list[int] = []
        self._started_ns = self._polled_ns = time.perf_counter_ns()
        self._due_ns = self._walk_due_ns = self._peak_bytes = self._workers_peak_bytes = 0
        self._queued_seconds: dict[int, float] = {}
        self._past_queued_seconds = 0.0
        with contextlib.suppress(psutil.Error):
            self._process = psutil.Process(pid)
            self._cores = system.list_cores(self._process)
            append_rows(path, [system.read_limits(pid, len(self._cores))])

    def poll(self, workers: list[psutil.Process], is_captured: bool, interval_ns: int) -> None:
        if self._process is None:
            return
        since_ns, now_ns = self._polled_ns, time.perf_counter_ns()
        self._polled_ns = now_ns
        try:
            resident, peak = system.read_memory(self._process)
            if resident and (now_ns >= self._due_ns or peak > self._peak_bytes * _NOTABLE_PEAK):
                self._peak_bytes = max(self._peak_bytes, peak)
                late_ns = int((now_ns - self._started_ns) * _INTERVAL_GROWTH)
                self._due_ns = now_ns + max(interval_ns, late_ns if is_captured else 0)
                append_rows(self.path, [self._read(self._process, workers, since_ns, resident)])
        except psutil.Error:
            self._process = None

    def _read(
        self, process: psutil.Process, workers: list[psutil.Process], since_ns: int, resident: int
    ) -> Reading:
        # A parent's totals take in those of its children once they have ended.
        times, storage = process.cpu_times(), system.read_storage_bytes(process)
        workers_cpu = times.children_user + times.children_system
        living = []
        for worker in workers:
            with contextlib.suppress(psutil.Error):
                workers_cpu += sum(worker.cpu_times()[:2])
                if storage is not None:
                    storage += system.read_storage_bytes(worker) or 0
                living.append(worker)
        return Reading(
            since_ns=since_ns,
            time_ns=self._polled_ns,
            resident_bytes=resident,
            peak_bytes=self._peak_bytes,
            cpu_seconds=round(times.user + times.system, 3),
            workers_bytes=self._measure_workers_bytes(living),
            workers_cpu_seconds=round(workers_cpu, 3),
            workers_queued_seconds=self._sum_queued(living),
            idle_seconds=round(system.read_idle_seconds(self._cores), 3),
            storage_bytes=storage,
            system_seconds=round(times.system, 3),
            page_faults=system.count_page_faults(process.pid),
        )

    def _measure_workers_bytes(self, workers: list[psutil.Process]) -> int | None:
        started_ns = time.perf_counter_ns()
        if not workers or started_ns < self._walk_due_ns:
            return None
        total, cpu_ns = 0, time.thread_time_ns()
        for worker in workers:
            with contextlib.suppress(psutil.Error):
                total += worker.memory_full_info().uss
        is_growing = total > self._workers_peak_bytes * _NOTABLE_GROWTH
        share = _GROWING_CORE_SHARE if is_growing else _WALK_CORE_SHARE
        self._workers_peak_bytes = max(self._workers_peak_bytes, total)
        self._walk_due_ns = started_ns + int((time.thread_time_ns() - cpu_ns) / share)
        return total or None

    def _sum_queued(self, workers: list[psutil.Process]) -> float | None:
        if system.read_queued_seconds(os.getpid()) is None:
            return None
        now = {each.pid: system.read_queued_seconds(each.pid) or 0.0 for each in workers}
        ended = self._queued_seconds.keys() - now.keys()
        self._past_queued_seconds += sum(self._queued_seconds[pid] for pid in ended)
        self._queued_seconds = now
        return round(self._past_queued_seconds + sum(now.values()), 3)
