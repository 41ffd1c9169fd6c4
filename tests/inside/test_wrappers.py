"""Once the window is over, the wrappers add few calls, and still see all that a loop does."""

import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from trainprof.profiler.inside import compiler, protocol
from trainprof.profiler.inside.frames import OWN_FOLDER
from trainprof.profiler.inside.session import Session
from trainprof.profiler.inside.settings import CaptureSettings

BATCH = torch.ones(2, 4)


@pytest.fixture
def start(tmp_path):
    """Starts a capture whose window is the first iteration."""
    if compiler.count_graphs():
        torch._dynamo.utils.counters.clear()  # An earlier test has compiled in this process.
    session = Session(torch, CaptureSettings(str(tmp_path), 0, 0, 1, trace=False), lambda: None)
    session.journal.flush = lambda: None  # so that the marks stay in memory

    def start():
        session.install()
        return session

    yield start
    has_failed = session.is_over
    session.restore()
    assert not has_failed


def make_model(layers=1):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers)))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, iterations):
    for batch in DataLoader([BATCH] * iterations, batch_size=None):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()


def count_own_calls(function, *arguments):
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return sum(each.co_filename.startswith(OWN_FOLDER) for each in called)


def list_kinds(session, since=0):
    kinds = session.loop.clock.kinds
    return [kinds[code] for code in session.journal.marks[since::2] if code in kinds]


def test_a_layer_costs_no_call(start):
    start()
    counts = []
    for layers in (1, 30):
        training = make_model(layers)
        train(*training, 12)
        counts.append(count_own_calls(train, *training, 3))

    assert counts[0] == counts[1] > 0


def test_a_model_is_still_marked_after_one_of_its_layers_has_raised(start):
    session, (model, optimizer) = start(), make_model()
    train(model, optimizer, 12)
    with pytest.raises(RuntimeError):
        model(torch.ones(2, 5))
    since = len(session.journal.marks)
    with torch.no_grad():
        model(BATCH)

    assert list_kinds(session, since) == [protocol.FORWARD]


def test_a_capture_that_ends_inside_a_model_leaves_it_working(start):
    code, (model, _) = nn.Module.__call__.__code__, make_model()
    session = start()
    hook = model[0].register_forward_hook(lambda *_: session._patches.restore())
    model(BATCH)
    hook.remove()

    assert nn.Module.__call__.__code__ is code
    assert model(BATCH).shape == (2, 4)


def test_a_step_that_a_scheduler_bound_before_the_capture_is_counted(start):
    model, optimizer = make_model()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    session = start()
    train(model, scheduler.optimizer, 5)

    assert session.loop.counter.count == list_kinds(session).count(protocol.OPTIMIZER) + 2 == 5


def test_a_step_inside_a_step_is_one_update_and_one_that_raises_is_none(start):
    class Checked(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    session, (model, _) = start(), make_model()
    optimizer = Checked(model.parameters(), lr=0.01)
    train(model, optimizer, 3)
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    train(model, optimizer, 3)

    assert session.journal.marks[::2].count(protocol.UPDATE) == 6
    assert session.loop.clock.level == 0
