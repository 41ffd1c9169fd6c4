"""A preview's default window grows until it has enough stacks, on a fake clock."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.rehearsal.settings import RehearsalSettings
from trainprof.profiler.inside.schedule import Schedule
from trainprof.profiler.inside.settings import CaptureSettings


def find_stop(t, ms=10, rate="100", steady_from=0, grows=True, is_distributed=False):
    """The iteration at which the window 10:50 closes."""
    Path(t.journal.stem + protocol.ATTACHED_SUFFIX).write_text(rate)
    patches = SimpleNamespace(guard=lambda function: function)
    loop = SimpleNamespace(clock=t.clock, patches=patches, is_distributed=is_distributed)
    rehearsal = SimpleNamespace(on_update=list, on_call=lambda _, site: site, begin=list)
    settings = CaptureSettings(
        str(t.folder), 0, trace=False, rehearsal=RehearsalSettings(grows_window=grows)
    )
    idle = SimpleNamespace(is_running=False)
    schedule = Schedule(loop, settings, idle, list, idle, rehearsal)
    for completed in range(10_000):
        rehearsal.is_steady = completed >= steady_from
        schedule.advance(completed)
        if schedule.stage == protocol.REHEARSING:
            return completed
        t.spend(ms)
    return None


@pytest.mark.parametrize(
    ("given", "stop"),
    [
        ({}, 150),
        ({"rate": "25"}, 573),
        ({"rate": ""}, 150),  # The process samples itself.
        ({"ms": 100}, 50),
        ({"ms": 100, "steady_from": 70}, 70),
        ({"ms": 100, "steady_from": 5000}, 170),  # a tenth of the budget
        ({"grows": False}, 50),
        ({"is_distributed": True}, 50),
    ],
)
def test_where_the_window_closes(t, given, stop):
    assert find_stop(t, **given) == stop
