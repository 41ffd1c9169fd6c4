import pytest
from traces.builders import backward, call, copy, event, fetch, kernel, mark, op, update

from trainprof.profiler.traces import split_steps


def list_bounds(trace):
    return [(step.start, step.end) for step in split_steps(trace).steps]


def train_at(start):
    return [op("aten::mm", start, start + 1), backward(start + 1, start + 2)]


def test_a_step_is_filled_by_its_phases(make_trace):
    trace = make_trace(
        mark("ProfilerStep#3", 0, 30),
        fetch(1, 4),
        op("aten::stack", 2, 3),
        op("aten::to", 5, 7),
        *copy("HtoD (Pageable -> Device)", (5, 6), (6, 7)),
        op("aten::linear", 7, 9),
        op("aten::mse_loss", 10, 11),
        backward(12, 13),
        backward(14, 16),
        op("c10d::allreduce_", 16, 17),
        op("aten::norm", 17, 18),
        update(19, 21),
        op("aten::item", 23, 26),
        call("cudaStreamSynchronize", 24, 26),
    )
    timeline = split_steps(trace)
    assert timeline.source == "ProfilerStep"
    assert timeline.spans == [
        (0, 1, "other", None),
        (1, 4, "data", None),
        (4, 5, "compute", None),
        (5, 7, "compute", "to device"),
        (7, 11, "compute", "forward"),
        (11, 12, "compute", None),
        (12, 16, "compute", "backward"),
        (16, 17, "compute", "communication"),
        (17, 19, "compute", None),
        (19, 21, "compute", "optimizer"),
        (21, 24, "other", None),
        (24, 26, "compute", None),
        (26, 30, "other", None),
    ]


def test_accumulated_batches_and_several_optimizers_are_one_step(make_trace):
    events = [op("aten::empty", 0, 1)]
    for at in (10, 30):
        events += [fetch(at, at + 1), *train_at(at + 1), fetch(at + 3, at + 4), *train_at(at + 4)]
        events += [update(at + 6, at + 7), *train_at(at + 7), update(at + 9, at + 10)]
    assert list_bounds(make_trace(*events)) == [(10, 30), (30, 40)]


def test_without_a_loader_a_step_ends_with_its_last_update(make_trace):
    events = []
    for at in (0, 10):
        events += [op("aten::stack", at, at + 2), *train_at(at + 3)]
        events += [update(at + 5, at + 6), update(at + 7, at + 8)]
    trace = make_trace(*events)
    timeline = split_steps(trace)
    assert timeline.source == "Optimizer.step"
    assert "data" not in {span.phase for span in timeline.spans}
    assert list_bounds(trace) == [(0, 8), (8, 18)]
    assert timeline.steps[1].spans[:2] == ((8, 13, "other", None), (13, 14, "compute", "forward"))


def test_a_closure_keeps_its_forward_and_backward(make_trace):
    trace = make_trace(fetch(0, 1), update(1, 6), *train_at(1), op("aten::add_", 4, 5))
    assert [span[:2] + span[3:] for span in split_steps(trace).spans[1:]] == [
        (1, 2, "forward"),
        (2, 3, "backward"),
        (3, 6, "optimizer"),
    ]


def test_passes_that_lead_to_no_update_are_validation(make_trace):
    trace = make_trace(
        *[fetch(0, 1), *train_at(1), update(3, 4)],
        *[fetch(4, 5), op("aten::mm", 5, 6), fetch(7, 8), op("aten::mm", 8, 9), fetch(9, 10)],
        *[fetch(12, 13), *train_at(13), update(15, 16)],
        *[fetch(16, 17), op("aten::mm", 17, 18)],
    )
    first, second = split_steps(trace).steps
    assert first.spans[4:] == (
        (4, 5, "validation", "data"),
        (5, 6, "validation", "forward"),
        (6, 7, "validation", None),
        (7, 8, "validation", "data"),
        (8, 9, "validation", "forward"),
        (9, 10, "validation", "data"),
        (10, 12, "other", None),
    )
    assert {span.phase for span in second.spans} == {"data", "compute"}


@pytest.mark.parametrize("library", ["gloo", "nccl", "xccl", "hccl"])
def test_waiting_for_another_threads_collective_is_communication(make_trace, library):
    trace = make_trace(*train_at(0), mark(f"{library}:all_reduce", 1.5, 5, tid=9), update(5, 6))
    assert split_steps(trace).spans[1:3] == [
        (1, 2, "compute", "backward"),
        (2, 5, "compute", "communication"),
    ]


def test_python_frames_show_plots_logs_and_checkpoints(make_trace):
    trace = make_trace(
        mark("ProfilerStep#0", 0, 4),
        event("python_function", "train.py(1): <module>", 0, 9),
        event("python_function", "matplotlib/pyplot.py(1200): savefig", 0, 2),
        event("python_function", "logging/__init__.py(1500): debug", 1, 2),
        event("python_function", "<built-in function print>", 2, 3),
        event("python_function", "torch/serialization.py(900): save", 3, 4),
    )
    phases = [span.phase for span in split_steps(trace).spans]
    assert phases == ["plotting", "logging", "checkpoint"]


def test_stated_phases_win_over_inferred_ones(make_trace):
    trace = make_trace(
        mark("trainprof::data", 0, 2), mark("trainprof::compute", 2, 5), *train_at(1), *train_at(3)
    )
    timeline = split_steps(trace)
    assert timeline.spans[:2] == [(0, 2, "data", None), (2, 3, "compute", "backward")]


def test_a_trace_with_no_marks_is_one_step(make_trace):
    for events in ([op("aten::mm", 0, 3)], kernel("gemm", (0, 0), (0, 3))[1:]):
        trace = make_trace(*events)
        assert (split_steps(trace).source, list_bounds(trace)) == ("whole trace", [(0, 3)])
