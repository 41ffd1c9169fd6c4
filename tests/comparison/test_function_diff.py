import pytest
from comparison.builders import every, list_warnings, record

from trainprof.profiler.analysis.samples.placement import Sample
from trainprof.profiler.analysis.samples.sampled import Sampled
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.profiler.workflows import analyse_folder


def test_a_function_of_two_phases_is_shown_under_the_one_in_which_it_moved(tmp_path):
    stack = (("/project/model.py", 3, "convolve"),)
    samples = [Sample(phase, "", stack, 1.0) for phase in ("compute", "validation")]
    sides = []
    for ms in (200, 50):
        analysis = analyse_folder(record(tmp_path / str(ms), validation=every(10, ms)))
        vars(analysis.measured).update(sampled=Sampled(samples, [], {}, 200, 0))
        sides.append([analysis])

    [moved] = assemble(*sides).comparison.functions
    assert (moved.name, moved.phase) == ("convolve", "validation")
    assert (moved.before_ms, moved.after_ms) == pytest.approx((50, 35))


@pytest.mark.parametrize(
    ("counts", "is_warned"), [((60,), True), ((60, 60), False), ((0,), False)], ids=str
)
def test_few_stacks_on_one_side_are_pointed_out(tmp_path, counts, is_warned):
    def sample(name, count):
        analysis = analyse_folder(record(tmp_path / name))
        vars(analysis.measured).update(sampled=Sampled([], [], {}, count, 0))
        return analysis

    after = [sample(f"after-{number}", count) for number, count in enumerate(counts)]
    comparison = assemble([sample("before", 200)], after).comparison
    assert ("few-samples" in list_warnings(comparison)) == is_warned
