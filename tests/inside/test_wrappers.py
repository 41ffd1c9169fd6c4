"""Once capture is done, the wrappers add few calls, and still see all that a loop does."""

import sys
from collections import Counter

import pytest
import torch
from fake_trainer import MS, milliseconds, start_launch
from torch import nn
from torch.utils.data import DataLoader

from trainprof.profiler import load_report
from trainprof.profiler.inside import session as session_module
from trainprof.profiler.inside.frames import OWN_FOLDER
from trainprof.profiler.inside.marks import clock, forward
from trainprof.profiler.inside.settings import CaptureSettings

BATCH = torch.ones(2, 4)
ITERATIONS = 200


class Job:
    """Real torch and real wrappers on a fake clock, which only the job's own work moves."""

    def __init__(self, folder, monkeypatch):
        self.now_ns, self.scale = 10**9, 1
        self.run = folder / "run"
        monkeypatch.setattr(session_module, "Clock", lambda x: clock.Clock(x, lambda: self.now_ns))
        monkeypatch.setattr(session_module, "measure_mark_ns", lambda: 0)
        monkeypatch.setattr(forward, "count_graphs", lambda: 0)  # Another test may have compiled.
        settings = CaptureSettings(str(start_launch(self.run, (0, 4))), 0, 0, 4, trace=False)
        self.session = session_module.Session(torch, settings, lambda: None)
        self.model = nn.Sequential(nn.Linear(4, 4))
        self.model[0].register_forward_hook(lambda *_: self.spend(2))
        self.model[0].bias.register_hook(lambda _: self.spend(3))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.optimizer.register_step_post_hook(lambda *_: self.spend(0.5))

    def spend(self, ms):
        self.now_ns += round(ms * MS * self.scale)

    def load(self, batches):
        return DataLoader([BATCH] * batches, None, collate_fn=lambda x: self.spend(1) or x)

    def train(self, iterations=ITERATIONS, after=lambda _: None):
        for number, batch in enumerate(self.load(iterations), 1):
            self.optimizer.zero_grad()
            self.model(batch).sum().backward()
            self.optimizer.step()
            after(number)

    def report(self):
        assert not self.session.is_over, "capture failed"
        self.session.close()
        return load_report(self.run)


@pytest.fixture
def waiting(tmp_path, monkeypatch):
    """A job whose capture has not begun."""
    job = Job(tmp_path, monkeypatch)
    yield job
    job.session.restore()


@pytest.fixture
def job(waiting):
    waiting.session.install()
    return waiting


def count_calls(job):
    """The profiler's Python calls in each iteration."""
    counts = Counter()

    def see(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(OWN_FOLDER):
            counts[job.session.loop.counter.count] += 1

    sys.setprofile(see)
    try:
        job.train(100)
    finally:
        sys.setprofile(None)
    return sorted(counts.values())


def list_parts(report):
    parts = report.whole_run.phases["compute"].parts
    return {name: round(seconds * 1e3 / report.iterations, 6) for name, seconds in parts.items()}


def test_a_fast_loop_is_thinned_and_a_slow_one_is_not(job):
    job.train(30)
    fast = count_calls(job)
    job.scale = 10
    job.train(60)

    assert fast[len(fast) * 8 // 10] == 6
    assert count_calls(job)[2] > 15


def test_a_layer_costs_no_call(job):
    job.scale = 10
    job.train(30)
    few = count_calls(job)
    job.model.extend(nn.Identity() for _ in range(30))

    assert count_calls(job)[50] == few[50]


def test_thinned_iterations_keep_their_phases_and_parts(job):
    job.train(after=lambda _: job.spend(0.25))
    report = job.report()

    assert job.session.loop.thinning.until > 0
    assert report.iterations == ITERATIONS
    assert milliseconds(report.whole_run) == {"data": 200, "compute": 1100, "other": 50}
    assert list_parts(report) == {"forward": 2, "backward": 3, "optimizer": 0.5}


def without_gradients(job):
    with torch.no_grad():
        job.model(BATCH)


def in_inference_mode(job):
    with torch.inference_mode():
        job.model(BATCH)


def in_eval_mode(job):
    job.model.eval()(BATCH)
    job.model.train()


def with_training_off(job):
    job.model.train(False)
    with torch.set_grad_enabled(False):
        job.model(BATCH)
    job.model.train(True)


def with_a_loader_alone(job):
    for batch in job.load(1):
        job.model(batch)


@pytest.mark.parametrize(
    ("validate", "ms"),
    [
        (without_gradients, 2),
        (in_inference_mode, 2),
        (in_eval_mode, 2),
        (with_training_off, 2),
        (with_a_loader_alone, 3),
    ],
)
@pytest.mark.parametrize("every", [7, 90])
def test_every_validation_is_seen_in_a_thinned_loop(job, validate, ms, every):
    job.train(after=lambda number: number % every or validate(job))
    report, times = job.report(), ITERATIONS // every

    assert job.session.loop.thinning.until > 0
    assert report.whole_run.phases["validation"].occurrences == times
    assert milliseconds(report.whole_run) == {
        "data": 200,
        "compute": 1100,
        "validation": times * ms,
    }


def test_a_teacher_in_a_thinned_loop_is_compute(job):
    for batch in job.load(ITERATIONS):
        output = job.model(batch)
        with torch.no_grad():
            target = job.model(batch)
        (output - target).sum().backward()
        job.optimizer.step()
    report = job.report()

    assert milliseconds(report.whole_run) == {"data": 200, "compute": 1500}
    assert list_parts(report) == {"forward": 4, "backward": 3, "optimizer": 0.5}


def test_a_second_optimizer_that_joins_a_thinned_loop_adds_no_iteration(job):
    second = torch.optim.SGD(job.model.parameters(), lr=0.01)

    def learn_again(number):
        if number > 100:
            job.model(BATCH).sum().backward()
            second.step()

    job.train(after=learn_again)
    report = job.report()

    assert report.iterations == ITERATIONS
    assert milliseconds(report.whole_run) == {"data": 200, "compute": 1600}


def test_with_no_loader_each_step_of_each_new_optimizer_is_an_iteration(job):
    kept = []  # so that no two have the same id
    for _ in range(5):
        kept.append(torch.optim.SGD(job.model.parameters(), lr=0.01))
        for _ in range(3):
            job.model(BATCH).sum().backward()
            kept[-1].step()

    assert job.report().iterations == 15


def test_a_new_optimizer_on_the_same_batch_adds_no_iteration(job):
    def learn_again(_):
        job.model(BATCH).sum().backward()
        torch.optim.SGD(job.model.parameters(), lr=0.01).step()

    job.train(10, after=learn_again)

    assert job.report().iterations == 10


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_still_takes_no_grad_in_a_thinned_loop(job):
    class Halved(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                return x / 2

    job.train(40)

    assert job.session.loop.thinning.is_on
    assert not torch.jit.script(Halved())(BATCH.clone().requires_grad_()).requires_grad


def test_all_code_is_put_back_even_from_inside_a_model(waiting):
    functions = nn.Module.__call__, torch.autograd.backward, torch.optim.SGD.step
    codes = [each.__code__ for each in functions]
    waiting.session.install()
    waiting.train(40)
    waiting.model[0].register_forward_hook(lambda *_: waiting.session.restore())
    without_gradients(waiting)

    assert [each.__code__ for each in functions] == codes


def test_a_model_is_still_marked_after_one_of_its_layers_has_raised(job):
    with pytest.raises(RuntimeError):
        job.model(torch.ones(2, 5))
    job.train(4)

    assert list_parts(job.report())["forward"] == 2


def test_a_step_that_a_scheduler_bound_before_the_capture_is_counted(waiting):
    scheduler = torch.optim.lr_scheduler.StepLR(waiting.optimizer, 1)
    waiting.session.install()
    waiting.train(after=lambda _: scheduler.step())

    assert waiting.report().iterations == ITERATIONS


@pytest.mark.parametrize("earlier", [3, 40])
def test_a_step_inside_a_step_is_one_update_and_one_that_raises_is_none(job, earlier):
    class Checked(torch.optim.SGD):
        divisor = 1

        def step(self):
            return super().step(), 1 / self.divisor

    job.optimizer = Checked(job.model.parameters(), lr=0.01)
    job.train(earlier)
    job.optimizer.divisor = 0
    with pytest.raises(ZeroDivisionError):
        job.train(1)
    job.optimizer.divisor = 1
    job.train(3)

    assert job.report().iterations == earlier + 3
