import pytest
from comparison.builders import every, record

from trainprof.profiler.analysis.placement import Sample
from trainprof.profiler.analysis.sampled import Sampled
from trainprof.profiler.comparison import compare_runs
from trainprof.profiler.results import analyse_folder


def test_a_function_of_two_phases_is_shown_under_the_one_in_which_it_moved(tmp_path):
    stack = (("/project/model.py", 3, "convolve"),)
    samples = [Sample(phase, "", stack, 1.0) for phase in ("compute", "validation")]
    sides = []
    for ms in (200, 50):
        analysis = analyse_folder(record(tmp_path / str(ms), validation=every(10, ms)))
        vars(analysis.subject).update(sampled=Sampled(samples, [], {}, 200, 0))
        sides.append([analysis])

    [mover] = compare_runs(*sides).functions
    assert (mover.name, mover.phase) == ("convolve", "validation")
    assert (mover.before_ms, mover.after_ms) == pytest.approx((50, 35))
