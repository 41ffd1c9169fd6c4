"""A rehearsal on a fake clock, whose lines are sampled exactly 100 times a second."""

from collections import Counter

from fake_trainer import MS, FakeTrainer, start_launch

from trainprof.profiler.inside import protocol

SCRIPT = "/project/train.py"
WINDOW = (2, 8)
STACK_INTERVAL_NS = 53 * MS + 1


def at(line, *beneath):
    return ((SCRIPT, line, "<module>"), *beneath)


class FakeRehearsal(FakeTrainer):
    def __init__(self, run, **fields):
        fields = {"directory": "/project", "preview": True, "rehearsed": True, **fields}
        launch = start_launch(run, WINDOW, ended_ns=None, **fields)
        super().__init__(launch, main_file=SCRIPT, capture_folder="/capture/")
        self.sampled_ms = Counter()
        self.turns = []

    def run_line(self, line, ms, *beneath):
        first_ns = self.now_ns + -self.now_ns % STACK_INTERVAL_NS
        for time_ns in range(first_ns, self.now_ns + ms * MS, STACK_INTERVAL_NS):
            self.journal.note("fact", name="glance", value=[time_ns, at(line)])
        self.sampled_ms[at(line, *beneath)] += ms
        self.spend(ms)

    def marked(self, kind, line, ms, **fields):
        """A call from this line."""
        origin = self.clock.site((kind, None), kind, **fields)
        wrapper = "/capture/marks/" + ("loading.py" if kind == protocol.FETCH else "compute.py")
        with self.inside(protocol.CALL, (kind, line), origin=origin, stack=at(line)):
            self.run_line(line, ms, (wrapper, 1, "wrapper"))

    def train(self, line):
        """2 ms of data at this line, and 10 ms of compute in the next three."""
        self.turns.append(self.now_ns)
        self.marked(protocol.FETCH, line, 2)
        self.counter.fetched = True
        self.marked(protocol.FORWARD, line + 1, 3, module=1)
        self.marked(protocol.BACKWARD, line + 2, 6)
        self.counter.has_new_gradients = True
        self.counter.begin_update(1)
        self.marked(protocol.OPTIMIZER, line + 3, 1)
        self.counter.end_update()
        if self.counter.count == WINDOW[1] + 1:
            stage = {"time_ns": self.now_ns, "completed": WINDOW[1]}
            self.journal.note("stage", name=protocol.WINDOW_CLOSED, **stage)
            self.journal.note("stage", name=protocol.REHEARSING, time_ns=self.now_ns)

    def skip(self, turns, like=-2):
        """That many more like a recorded iteration: by default, the latest whole one."""
        parts = [[turns, [[(self.turns[like], self.turns[like + 1])]]]]
        self.journal.note("skip", time_ns=self.now_ns, iterations=turns, epochs=0, parts=parts)

    def finish(self, reached_end=True):
        stacks = [(stack, round(ms / 10)) for stack, ms in self.sampled_ms.items() if ms >= 10]
        self.journal.note("samples", period=protocol.LATER, stacks=stacks)
        self.journal.note("rehearsed", reached_end=reached_end, iterations=0)
        return self.report()


def rehearse_two_stages(run, **fields):
    """Line 24 is slow only in the second loop: 1,000 iterations of 12 ms, then 1,000 of 52."""
    t = FakeRehearsal(run, **fields)
    for line, slow_ms in ((10, 0), (20, 40)):
        for number in range(1, 41):
            t.train(line)
            if number == 30:
                t.skip(960)
            if slow_ms:
                t.run_line(24, slow_ms)
    return t
