"""Device timing on a simulated device that runs behind the host, on a fake clock."""

import gc
import multiprocessing
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # Its tables must hold the real `torch.cuda`.
from fake_trainer import milliseconds
from simulated_device import CARD, NAME, Layer, Result, SimulatedDevice
from torch import distributed

from trainprof.profiler.inside import compiler, protocol
from trainprof.profiler.inside.marks import device_timer as timing
from trainprof.profiler.inside.marks.forward import Forward
from trainprof.profiler.inside.marks.loop import Loop
from trainprof.profiler.inside.marks.updates import Updates
from trainprof.profiler.inside.patches import Patches


def fail(error):
    raise error


class Device(SimulatedDevice):
    """The simulated device under a fake trainer."""

    def __init__(self, trainer):
        super().__init__(trainer.clock.now, lambda seconds: trainer.spend(seconds * 1e3))
        self.trainer = trainer
        self.loop = Loop(torch, trainer.clock, trainer.counter, Patches(fail), lambda: True)

    def wrap_torch(self):
        """From here on, real calls make the marks."""
        compiler.exempt_capture()
        Forward(self.loop, lambda *_: None).install()
        Updates(self.loop).install()
        self.loop.owns_thread()

    def work(self, ms):
        """The host spends 1 ms queueing it."""
        self.launch(ms)
        self.trainer.spend(1)

    def learn(self):
        """100 ms of the device's time, and 3 ms of the host's."""
        self.loop.note_device(CARD)
        with self.trainer.inside(protocol.FORWARD):
            self.work(30)
        with self.trainer.inside(protocol.BACKWARD):
            self.work(60)
        with self.trainer.stepping():
            self.work(10)

    def report(self):
        self.loop.device_timer.finish()
        return self.trainer.report()


@pytest.fixture
def device(t, monkeypatch):
    device = Device(t)
    device.install(monkeypatch.setattr)
    device.move_backward_to_thread(monkeypatch.setattr)
    monkeypatch.setattr(timing, "time", SimpleNamespace(sleep=device.sleep))
    yield device
    device.loop.patches.restore()


def test_a_print_that_waits_for_the_device_is_not_charged_its_work(t, device):
    for _ in range(12):
        t.fetch(5)
        device.learn()
        with t.inside("logging"):
            device.synchronize()
            t.spend(2)
    window = device.report().window
    assert milliseconds(window) == {"data": 30, "compute": 600, "logging": 12}
    parts = {"forward": 0.18, "backward": 0.36, "optimizer": 0.06}
    assert window.phases["compute"].parts == pytest.approx(parts)


@pytest.mark.parametrize(("loader_ms", "exposed_ms"), [(50, 0), (97, 0), (120, 23)])
def test_only_the_loader_wait_that_starves_the_device_is_a_loss(t, device, loader_ms, exposed_ms):
    for _ in range(12):
        t.fetch(loader_ms)
        device.learn()
    phases = milliseconds(device.report().window)
    assert (phases.get("data", 0), phases["compute"]) == (6 * exposed_ms, 600)


def test_validation_keeps_its_own_work_and_none_of_trainings(t, device):
    for n in range(1, 13):
        t.fetch(1)
        device.learn()
        if n % 4 == 0:
            t.fetch(1, "val")
            with t.inside(protocol.FORWARD, "val", grad=False):
                device.work(40)
            device.synchronize()
    assert milliseconds(device.report().window) == {"data": 1, "compute": 600, "validation": 80}


@pytest.mark.parametrize("rate", [0.9999, 1.0001])
def test_a_drifting_device_clock_does_not_wander_off(t, device, rate):
    device.rate = rate
    for _ in range(3000):
        t.fetch(120)
        device.learn()
    assert device.living_events < 10
    phases = milliseconds(device.report().whole_run)
    assert phases["compute"] == pytest.approx(300_000, rel=1e-3)


def test_nothing_touches_the_device_while_a_graph_is_captured(device):
    device.is_capturing = True
    device.learn()
    assert device.living_events == 0


def test_busy_time_is_unknown_without_a_trace(device):
    device.learn()
    report = device.report()
    assert (report.device.name, report.device.busy_seconds) == (NAME, None)
    assert "untimed-device" not in [each.id for each in report.warnings]


def test_a_device_that_cannot_be_timed_is_warned_of(t):
    t.journal.note("fact", name="devices", value=["mps:0"])
    t.learn()
    assert "untimed-device" in [each.id for each in t.report().warnings]


@pytest.mark.parametrize("iterations", [8, 400])
def test_work_that_is_still_queued_at_the_end_counts(t, device, iterations):
    for _ in range(iterations):
        t.fetch(1)
        device.learn()
    report = device.report()
    assert milliseconds(report.window) == {"compute": 600}
    parts = {"forward": 0.03, "backward": 0.06, "optimizer": 0.01}
    expected = {name: seconds * iterations for name, seconds in parts.items()}
    assert report.whole_run.phases["compute"].parts == pytest.approx(expected)


def test_a_device_that_hangs_does_not_keep_the_script_from_ending(t, device):
    device.learn()
    device.launch(10**9)
    device.learn()
    assert "unfinished-device" in [each.id for each in device.report().warnings]
    assert t.now_ns < 10 * 10**9


def test_no_event_outlives_the_timing(t, device):
    device.learn()
    device.loop.device_timer.finish()
    device.learn()
    assert device.living_events == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_destroys_no_event_of_a_timer_that_it_drops(t, device):
    device.learn()

    def drop():
        timer = weakref.ref(device.loop.device_timer)
        device.loop.device_timer = t.clock.stamp = t.clock.before_update = None
        gc.collect()
        assert timer() is None

    child = multiprocessing.get_context("fork").Process(target=drop)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_model_inside_a_compiled_function_is_timed_on_its_device(t, device):
    weight = torch.nn.Parameter(torch.ones(2))
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD([weight, *model.parameters()], lr=0.1)
    compute_loss = torch.compile(lambda: model(weight).sum(), backend="eager", fullgraph=True)
    device.wrap_torch()
    for _ in range(10):
        t.fetch(1)
        loss = compute_loss().as_subclass(Result)
        device.work(50)
        loss.backward()
        optimizer.step()
    report = device.report()
    assert (report.device.name, milliseconds(report.window)) == (NAME, {"compute": 300})


def test_a_step_that_is_one_graph_is_timed_on_the_current_device(t, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    for _ in range(10):
        device.work(50)
        t.counter.step()
    assert device.report().window.seconds == pytest.approx(0.3)


def test_timing_follows_training_to_another_stream(t, device):
    with device.stream(device.Stream()):  # as in the warm-up before a graph is captured
        device.learn()
    device.synchronize()
    for _ in range(9):
        t.fetch(1)
        device.learn()
    assert milliseconds(device.report().window) == {"compute": 600}


@pytest.mark.parametrize("has_loader", [True, False])
def test_optimizers_that_step_in_gradient_hooks_make_one_update(t, device, has_loader):
    model = torch.nn.Sequential(*(Layer(device.work, 10) for _ in range(3)))
    threads = set()

    def add_hook(weight):
        optimizer = torch.optim.SGD([weight], lr=0.1)
        optimizer.register_step_pre_hook(lambda *_: device.work(2))

        def step(_):
            threads.add(threading.get_ident())
            optimizer.step()
            optimizer.zero_grad()

        weight.register_post_accumulate_grad_hook(step)

    for weight in model.parameters():
        add_hook(weight)
    boundaries = []
    t.counter.on_boundary = lambda _: boundaries.append(threading.get_ident())
    device.wrap_torch()
    for _ in range(10):
        if has_loader:
            t.fetch(1)
        model(torch.ones(2)).sum().backward()

    report = device.report()
    assert threading.get_ident() not in threads
    assert boundaries == [threading.get_ident()] * report.iterations == boundaries[:1] * 10
    parts = {"forward": 0.18, "backward": 0.36, "optimizer": 0.036}
    assert report.window.phases["compute"].parts == pytest.approx(parts)


def test_a_collective_on_the_backward_thread_is_communication(t, device, monkeypatch):
    monkeypatch.setattr(distributed, "all_reduce", lambda _: device.work(7))
    model = Layer(device.work, 10)
    model.weight.register_hook(lambda grad: distributed.all_reduce(grad))
    train(t, device, model)
    parts = {"forward": 0.06, "backward": 0.12, "communication": 0.042}
    assert device.report().window.phases["compute"].parts == pytest.approx(parts)


def train(t, device, model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    device.wrap_torch()
    for _ in range(10):
        t.fetch(1)
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.fixture
def two_ranks():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield distributed.device_mesh.init_device_mesh("cpu", (2,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("collective_ms", [4, 50])
def test_fsdp_is_charged_only_the_waits_of_the_training_stream(
    t, device, two_ranks, monkeypatch, collective_ms
):
    """The real FSDP drives the simulated streams, which it takes for those of the CPU."""
    from torch.distributed.fsdp import fully_shard

    device.install(monkeypatch.setattr, torch.cpu)
    launched_ms = []

    def collective(*_, **__):
        launched_ms.append(collective_ms)
        device.launch(collective_ms)

    for name in ("all_gather_single", "all_gather_into_tensor"):
        monkeypatch.setattr(distributed, name, collective, raising=False)
    for name in ("reduce_scatter_single", "reduce_scatter_tensor"):
        monkeypatch.setattr(distributed, name, collective, raising=False)
    model = torch.nn.Sequential(*(Layer(device.work, 10, torch.nn.Parameter) for _ in range(4)))
    for module in (*model, model):
        fully_shard(module, mesh=two_ranks)
    device.loop.note_device(CARD)
    train(t, device, model)

    window = device.report().window
    parts = dict(window.phases["compute"].parts)
    waited = parts.pop("communication")
    assert milliseconds(window).keys() == {"compute"}
    assert parts == pytest.approx({"forward": 6 * 0.04, "backward": 6 * 0.08})
    # The first gather and the last scatter have no compute to hide behind. The others do.
    assert 6 * 2 * collective_ms <= round(waited * 1e3) < 0.6 * sum(launched_ms)
