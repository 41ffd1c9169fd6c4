"""A trainer on a fake clock. It writes real records through capture's own clock and counter."""

from contextlib import contextmanager

import msgspec

from trainprof.profiler import load_report
from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.journal import Journal
from trainprof.profiler.inside.marks.clock import FREE, Clock
from trainprof.profiler.inside.marks.iterations import IterationCounter
from trainprof.profiler.launch.resources.machine import describe_launch
from trainprof.profiler.store import folder as layout
from trainprof.profiler.store.records import ProcessNote

MS = 10**6


def start_launch(run, window=(2, 8), **fields):
    layout.create_run(run, append=True)
    fields = {"started_ns": 0, "ended_ns": 1, "exit_code": 0, **fields}
    launch = msgspec.structs.replace(
        describe_launch(["train.py"]), window_start=window[0], window_stop=window[1], **fields
    )
    return layout.create_launch(run, launch)


class FakeTrainer:
    def __init__(self, folder, pid=1, **about):
        self.folder = folder
        self.now_ns = 10**9
        self.journal = Journal(str(folder))
        self.journal.stem = str(folder / str(pid))
        self.clock = Clock(self.journal, now=lambda: self.now_ns)
        self.boundaries = []
        self.counter = IterationCounter(self.clock, self.boundaries.append)
        fields = msgspec.structs.asdict(ProcessNote(pid, **about))
        self.journal.note("process", **fields)

    def spend(self, ms):
        self.now_ns += round(ms * MS)

    @contextmanager
    def inside(self, kind, key=None, **fields):
        outer = self.clock.enter(self.clock.site((kind, key), kind, **fields), FREE)
        yield
        self.clock.leave(outer)

    def call(self, kind, ms, key=None, **fields):
        with self.inside(kind, key, **fields):
            self.spend(ms)

    def open(self, loader="train", ms=0):
        fetch = self.clock.site((protocol.FETCH, loader), protocol.FETCH)
        self.call(protocol.OPEN, ms, loader, fetch=fetch)

    def fetch(self, ms, loader="train"):
        self.call(protocol.FETCH, ms, loader)
        self.counter.fetched = True

    def exhaust(self, loader="train"):
        with self.inside(protocol.FETCH, loader):
            self.clock.mark(protocol.EXHAUSTED)

    def forward(self, ms, line="train", module=1, grad=True, training=True):
        fields = {"module": module, "grad": grad, "training": training}
        self.call(protocol.FORWARD, ms, (line, grad, training), **fields)

    def backward(self, ms):
        self.call(protocol.BACKWARD, ms)
        self.counter.has_new_gradients = True

    @contextmanager
    def stepping(self, optimizer=1, weights=0):
        self.counter.begin_update(optimizer, weights)
        with self.inside(protocol.OPTIMIZER):
            yield
        self.counter.end_update()

    def step(self, ms, optimizer=1, weights=0):
        with self.stepping(optimizer, weights):
            self.spend(ms)

    def learn(self):
        """A forward, a backward and a step: 10 ms of compute."""
        self.forward(3)
        self.backward(6)
        self.step(1)

    def act(self, line="act", trains=True):
        """A policy's choice and the environment's answer: 3 ms."""
        self.forward(1, line, grad=False, training=False)
        self.call(protocol.ENVIRONMENT, 2, trains, training=trains)

    def validate(self, batches=2, line="validate", exhausts=True, **flags):
        """5 ms for each batch."""
        self.open("val")
        for _ in range(batches):
            self.fetch(2, "val")
            self.forward(3, line, **{"grad": False, "training": False, **flags})
        if exhausts:
            self.exhaust("val")

    def close(self):
        self.journal.note("stage", name=protocol.ENDED, time_ns=self.now_ns)
        self.journal.flush()

    def report(self):
        self.close()
        return load_report(self.folder.parents[1])


def milliseconds(split):
    """The phases that took any time, summed over the split."""
    return {
        name: round(each.seconds * 1e3, 3) for name, each in split.phases.items() if each.seconds
    }
