"""Writes run folders from a fake clock, so that every figure is known exactly."""

import itertools
from pathlib import Path

from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.journal import Journal
from trainprof.profiler.inside.marks.clock import Clock
from trainprof.profiler.inside.phases import CLAIMS
from trainprof.profiler.store import folder as layout
from trainprof.profiler.store import resource_log
from trainprof.profiler.store.records import Launch, Machine

_MOMENTS = itertools.count()
MACHINE = Machine("box", "Linux", "Xeon", 2, 2**33)


def every(period, ms):
    return lambda iteration: ms * (iteration % period == 0)


def at(*iterations, ms):
    return lambda iteration: ms * (iteration in iterations)


class FakeTrainer:
    def __init__(self, folder):
        self.time_ns = 2 * 10**9
        self.journal = Journal(str(folder))
        self.clock = Clock(self.journal, lambda: self.time_ns)

    def call(self, kind, ms, key="", **fields):
        code = self.clock.site((kind, key), kind, **fields)
        self.clock.mark(code)
        self.time_ns += round(ms * 1e6)
        self.clock.mark(protocol.EXIT)
        return code


def record(
    folder,
    *,
    iterations=60,
    window=(10, 50),
    stopped=False,
    exit_code=0,
    slowed=1,
    batch_size=16,
    accumulate=1,
    samples=16_000,
    world_size=None,
    workers=0,
    storage_bytes=0,
    command=("python", "train.py"),
    machine=MACHINE,
    variables=None,
    backward=0.5,
    transforms=("Resize",),
    size=64,
    **phases_ms,
):
    """Add a run. A phase's milliseconds are a number, or a function of the iteration."""
    phases_ms = {"data": 20, "compute": 30, **phases_ms}
    moment = next(_MOMENTS)
    launch = Launch(
        command=list(command),
        directory="/project",
        created=f"2025-01-01T00:00:00.{moment:06}+00:00",
        version="1",
        machine=machine,
        window_start=window[0],
        window_stop=window[1],
        started_ns=moment + 1,
        exit_code=exit_code,
        stopped=stopped,
    )
    layout.create_run(folder, append=True)
    trainer = FakeTrainer(layout.create_launch(folder, launch))
    note = trainer.journal.note
    note("process", pid=1, world_size=world_size, python="3.12", variables=variables or {})
    note("fact", name="input_shape", value=[batch_size, 3, size, size])
    loader = {
        "samples": samples,
        "batches": -(-samples // batch_size),
        "batch_size": batch_size,
        "workers": workers,
        "prefetch_factor": None,
        "persistent_workers": False,
        "pin_memory": False,
    }
    readings = []
    for iteration in range(1, iterations + 1):
        ms = {k: slowed * (v(iteration) if callable(v) else v) for k, v in phases_ms.items()}
        for _ in range(accumulate):
            if "other" in ms:  # A loop with no loader.
                trainer.call(protocol.ASSIGNED, ms["other"], phase="other", name="get_batch")
            else:
                code = trainer.call(protocol.FETCH, ms["data"], loader=loader)
                note("fact", name=f"loader:{code}", value={"transforms": transforms})
            trainer.call(protocol.FORWARD, ms["compute"] * (1 - backward), module=1)
            trainer.call(protocol.BACKWARD, ms["compute"] * backward)
        trainer.call(protocol.OPTIMIZER, 0)
        trainer.clock.mark(protocol.UPDATE)
        if ms.get("validation"):
            trainer.call(
                protocol.FORWARD, ms["validation"], "eval", module=1, grad=False, training=False
            )
        for phase in CLAIMS:
            if ms.get(phase):
                trainer.call(phase, ms[phase])
        now, read = trainer.time_ns, iteration * storage_bytes
        readings.append(resource_log.Reading(now, now, 2**29, 2**29, 0, None, 0, None, 0, read))
    note("stage", name=protocol.HALTED if stopped else protocol.ENDED, time_ns=trainer.time_ns)
    trainer.journal.flush()
    resource_log.append_rows(Path(trainer.journal.stem + resource_log.SUFFIX), readings)
    return folder


def record_in_turn(scratch, before, after, **common):
    """One run for each factor by which it is slowed."""
    for pair in itertools.zip_longest(before, after):
        for name, slowed in zip(("before", "after"), pair, strict=True):
            if slowed:
                record(scratch / name, slowed=slowed, **common)
    return scratch / "before", scratch / "after"


def list_warnings(comparison):
    return [warning.id for warning in comparison.warnings]
