"""How often the occasional phases are said to happen."""

import pytest

from trainprof.profiler.analysis.schema import Occasions
from trainprof.reports.sentences import describe_occasional_phases


@pytest.mark.parametrize(
    ("at", "every", "sentence"),
    [
        ((4, 8, 12), 4, "Plotting happened 3 times, every 4 iterations, at 20.0 ms each."),
        ((5, 10, 12), 5, "Plotting happened 3 times, every 5 iterations, at 20.0 ms each."),
        (range(1, 13), 1, "Plotting happened 12 times, every iteration, at 20.0 ms each."),
        ((1, 2, 5, 11), None, "Plotting happened 4 times, in 12 iterations, at 20.0 ms each."),
        ((1, 2, 3), None, "Plotting happened 3 times, in 12 iterations, at 20.0 ms each."),
        ((7,), None, "Plotting happened once and took 20.0 ms."),
    ],
)
def test_only_a_schedule_is_given_an_interval(t, at, every, sentence):
    for n in range(1, 13):
        t.fetch(4)
        t.learn()
        if n in at:
            t.call("plotting", 20)
    report = t.report()
    assert report.occasions == {"plotting": Occasions(len(at), every, pytest.approx(0.02))}
    assert describe_occasional_phases(report) == [sentence]
