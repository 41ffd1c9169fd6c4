"""The clock's own time is in no phase."""

import numpy as np

from trainprof.profiler.analysis.timeline.own_time import remove_own_time
from trainprof.profiler.inside.journal import Journal
from trainprof.profiler.inside.marks.clock import PASS, Clock
from trainprof.profiler.store.run import Marks

START = 10**15


def remove(times, pauses, mark_ns=0):
    """`pauses` are (end, length). Returns the lengths between the marks."""
    ends, lengths = np.array(pauses, np.int64).reshape(-1, 2).T
    pauses = Marks(times_ns=START + ends, codes=lengths.astype(np.uint32))
    return np.diff(remove_own_time(START + np.array(times), pauses, mark_ns)).tolist()


def make_clock():
    time = [START]
    return Clock(Journal(""), now=lambda: time[0]), time


def test_a_pause_is_taken_from_the_stretches_that_it_lies_in():
    assert remove([0, 100, 200, 300, 400], [(90, 30), (220, 50)]) == [70, 70, 80, 100]


def test_a_pause_inside_another_is_not_taken_twice():
    assert remove([0, 100], [(50, 10), (60, 40)]) == [60]


def test_every_mark_gives_back_its_cost_but_no_stretch_turns_negative():
    assert remove([0, 100, 103, 200], [(100, 20)], mark_ns=5) == [75, 0, 92]


def test_records_with_no_such_figures_are_left_as_they_are():
    assert remove([0, 100, 250], []) == [100, 150]


def test_finding_a_calls_stack_is_a_pause():
    clock, time = make_clock()

    def recode(code):
        time[0] += 7
        return code

    clock.recode = recode
    clock.enter(16, PASS)

    assert clock.journal.pauses == [7, START + 7]
