"""How often the launcher weighs loader workers, on a fake clock."""

import os
from types import SimpleNamespace

import pytest

from trainprof.profiler.launch.resources import recorder
from trainprof.profiler.store.resource_log import SUFFIX, Reading, read_rows

MIB = 2**20
WALK_NS, POLL_NS = 10**7, 2 * 10**8


class Worker:
    """Its own memory takes a while to read."""

    pid = os.getpid()

    def __init__(self):
        self.bytes = self.now_ns = self.cpu_ns = 0

    def cpu_times(self):
        return 0.0, 0.0

    def memory_full_info(self):
        self.cpu_ns += WALK_NS
        return SimpleNamespace(uss=self.bytes)


@pytest.mark.parametrize(
    ("sizes", "read"),
    [(range(10, 90, 10), list(range(10, 90, 10))), ([10] * 8, [10, 10])],
    ids=["growing", "level"],
)
def test_workers_are_weighed_often_only_while_they_grow(tmp_path, monkeypatch, sizes, read):
    worker = Worker()
    clock = SimpleNamespace(
        perf_counter_ns=lambda: worker.now_ns, thread_time_ns=lambda: worker.cpu_ns
    )
    monkeypatch.setattr(recorder, "time", clock)
    monkeypatch.setattr(recorder.system, "read_storage_bytes", lambda _: None)
    usage = recorder.UsageRecorder(tmp_path)
    for size in sizes:
        worker.bytes, worker.now_ns = size * MIB, worker.now_ns + POLL_NS
        usage.poll({os.getpid(): [worker]}, is_captured=False, least_seconds=0)
    rows = read_rows(tmp_path / f"{os.getpid()}{SUFFIX}")

    assert [x.workers_bytes // MIB for x in rows if type(x) is Reading and x.workers_bytes] == read
