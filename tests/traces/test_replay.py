"""Replays of made-up traces whose answers can be worked out by hand, and of real ones."""

import itertools
import random

import pytest
from traces.builders import call, copy, fetch, kernel, op, shaped, update

from trainprof.profiler.traces import Span, build_replay, find_peaks

V100 = {"deviceProperties": [{"id": 0, "name": "Tesla V100-SXM2-32GB"}]}


def launch(at, start, end, name="add", **more):
    return kernel(name, (at, at), (start, end), **more)


def read(start, end, name="aten::item"):
    """A read whose copy is the last thing that the device does before `end`."""
    return [op(name, start, end), *copy("DtoH (Device -> Pageable)", (start, end), (end, end))]


def forward(start, end):
    return Span(start, end, "compute", "forward")


@pytest.fixture
def make_replay(make_trace):
    def make(events, spans, untraced=None, **keys):
        """One step, as long as the spans."""
        trace = make_trace(op("aten::empty", 0, 0), *events, **keys)
        return build_replay(trace, spans, [(0, max(span.end for span in spans))], untraced)

    return make


def as_seconds(replay, *what_ifs):
    """The predicted step at best, likely, and at worst."""
    gain = replay.predict(*what_ifs)
    times = [replay.step_seconds / ratio for ratio in (gain.high, gain.likely, gain.low)]
    return pytest.approx(times, rel=1e-4)


def test_only_the_loading_that_starves_the_device_is_gained(make_replay):
    events = [*launch(0, 0, 4), *launch(7, 7, 9)]
    replay = make_replay(events, [forward(0, 1), Span(1, 6, "data"), forward(6, 7)])
    assert replay.replayed_seconds == pytest.approx([9])
    assert as_seconds(replay, "no-loader-wait") == [6, 6, 6]


def test_workers_may_share_the_loops_core(make_replay):
    replay = make_replay(launch(9, 9, 9), [Span(0, 8, "data"), forward(8, 10)])
    assert as_seconds(replay, "no-loader-wait") == [2, 3, 4]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aten::item", [7, 7, 7]),
        ("aten::to", [7, 7, 7]),
        ("aten::is_nonzero", [7, 7, 9]),
        ("aten::nonzero", [9, 9, 9]),
    ],
)
def test_a_removed_read_gains_the_idle_time_after_it_and_no_more(make_replay, name, expected):
    events = [*launch(1, 1, 5), *read(2, 5, name), *launch(7, 7, 9)]
    assert as_seconds(make_replay(events, [forward(0, 8)]), "no-host-sync") == expected


def test_the_scalers_read_stays_and_the_users_goes(make_replay):
    events = [
        op("aten::_amp_foreach_non_finite_check_and_unscale_", 0, 1),
        *(*launch(1, 1, 5), *read(2, 5), *launch(7, 7, 11), *read(8, 11)),
        *(update(12, 14), *launch(13, 13, 15)),
    ]
    assert as_seconds(make_replay(events, [forward(0, 14)]), "no-host-sync") == [13] * 3


def test_uploads_stop_blocking_and_may_overlap(make_replay):
    upload = [op("aten::to", 1, 5), *copy("HtoD (Pageable -> Device)", (1, 5), (1, 5))]
    replay = make_replay([*upload, *launch(6, 6, 9)], [forward(0, 7)])
    assert as_seconds(replay, "pinned-copies") == [5, 6, 8]


def test_hidden_collectives_still_take_their_own_time(make_replay):
    events = [*launch(0, 0, 2), *launch(1, 2, 8, "ncclAllReduce", stream=9), *launch(2, 8, 9)]
    replay = make_replay(events, [forward(0, 3)])
    assert as_seconds(replay, "hidden-communication") == [6, 6, 9]
    path = [(s.lane, s.kind, s.start, s.end) for s in replay.find_critical_path()]
    assert path == [
        ("stream 2", "kernel", 0, 2),
        ("stream 1", "communication", 2, 8),
        ("stream 2", "kernel", 8, 9),
    ]


def test_streams_keep_the_order_that_a_slow_host_hid(make_replay):
    events = [
        *(*launch(1, 1, 2), *launch(3, 3, 5, "ncclAllReduce", stream=9)),
        *(call("cudaStreamWaitEvent", 6, 6), *launch(7, 7, 8)),
    ]
    assert as_seconds(make_replay(events, [forward(0, 9)]), "graph-step") == [4] * 3


def test_graphs_remove_the_launching_that_they_cover(make_replay):
    events = [*launch(3, 3, 4), *launch(7, 7, 8)]
    replay = make_replay(events, [forward(0, 4), Span(4, 8, "compute", "optimizer")])
    assert as_seconds(replay, "graph-model") == [8] * 3  # One kernel is not worth a graph.
    assert as_seconds(replay, "graph-step") == [2] * 3


def test_a_graphed_model_still_pays_for_a_few_calls(make_replay):
    events = [each for n in range(1, 31) for each in launch(n, n, n + 1e-4)]
    gain = make_replay(events, [forward(0, 30.001)]).predict("graph-model")
    assert [30 / x for x in (gain.high, gain.likely, gain.low)] == pytest.approx([1.5, 3, 6], 0.02)


@pytest.mark.parametrize(("size", "expected"), [(4096, 15.7 / 125), (8, 0.5)])
def test_mixed_precision_depends_on_what_bounds_a_kernel(make_replay, size, expected):
    events = [
        *(shaped("aten::mm", 0, 1e-5, (4096, size), (size, 4096)), *launch(0, 0, 10, "sgemm")),
        *launch(1e-5, 10, 10),
    ]
    gain = make_replay(events, [forward(-1e-6, 1e-5)], **V100).predict("mixed-precision")
    assert (1 / gain.high, 1 / gain.low) == pytest.approx((expected, 0.5), rel=1e-3)


def test_a_launch_that_a_full_queue_blocked_is_not_host_work(make_replay):
    events = []
    for n in range(3000):
        host = (max(0, n - 1001) / 1e3, max(0, n - 1000) / 1e3 + 1e-6)
        events += kernel("sgemm" if n else "add", host, (n / 1e3, (n + 1) / 1e3 - 1e-6))
    replay = make_replay(events, [forward(0, 2)], **V100)
    assert replay.replayed_seconds == pytest.approx([3], rel=0.01)
    assert replay.predict("mixed-precision").low == pytest.approx(2, rel=0.01)


def test_changes_are_replayed_together_and_not_multiplied(make_replay):
    events = [*launch(0, 0, 4), *read(1, 4), *launch(6, 6, 10)]
    replay = make_replay(events, [forward(0, 4), Span(4, 6, "data")])
    alone = [replay.predict(name).high for name in ("no-loader-wait", "no-host-sync")]
    assert alone == pytest.approx([10 / 8] * 2)
    assert replay.predict("no-loader-wait", "no-host-sync").high == pytest.approx(10 / 8)


def test_what_the_trace_cannot_tell_is_none(make_trace, make_replay):
    assert build_replay(make_trace(op("aten::mm", 0, 1), fetch(1, 2))) is None
    replay = make_replay(launch(1, 1, 2, "sgemm"), [forward(0, 2)])
    unknown = {name for name, gain in replay.predict_each().items() if gain is None}
    assert unknown == {"no-loader-wait", "hidden-communication", "mixed-precision"}
    assert replay.predict("graph-step", "no-loader-wait") is None


def test_validation_is_not_training(make_replay):
    events = [*launch(3, 3, 4), *launch(5, 5, 9), *read(6, 9)]
    replay = make_replay(events, [forward(0, 4), Span(4, 10, "validation")])
    assert (replay.replayed_seconds, replay.step_seconds) == ([10], pytest.approx(4))


def test_the_untraced_step_takes_tracing_out_of_the_gain(make_replay):
    events = [op("aten::add", n / 1e5, (n + 1) / 1e5) for n in range(1000)]
    events += [*launch(0.001, 0.001, 0.003)]
    traced, untraced = (make_replay(events, [forward(0, 0.01)], each) for each in (None, 0.006))
    assert untraced.step_seconds == pytest.approx(0.006, rel=0.01)
    assert untraced.predict("graph-step").likely == pytest.approx(3, rel=0.01)
    gain = traced.predict("graph-step")
    assert (gain.likely, gain.low) == pytest.approx((5, 4), rel=0.01)


def test_the_critical_path_passes_from_host_to_device_and_back(make_replay):
    events = [*launch(2, 2, 4, "long"), *launch(2, 4, 5), *read(3, 5)]
    replay = make_replay(events, [Span(0, 1, "data"), forward(1, 5), Span(5, 6, "logging")])
    assert [(s.lane, s.kind, s.end) for s in replay.find_critical_path()] == [
        ("host", "data", 1),
        ("host", "forward", 2),
        ("stream 1", "kernel", 5),
        ("host", "logging", 6),
    ]


def check_path(replay):
    path = replay.find_critical_path()
    assert all(a.end == b.start for a, b in itertools.pairwise(path))
    assert all(segment.start < segment.end for segment in path)
    assert not path or path[0].start == 0
    return path


@pytest.mark.parametrize("seed", range(40))
def test_times_that_contradict_each_other_still_give_an_ordered_answer(make_replay, seed):
    rng, events = random.Random(seed), []
    for _ in range(12):
        host, device = (sorted(rng.choices(range(9), k=2)) for _ in range(2))
        api = rng.choice(["cudaLaunchKernel", "cudaMemcpy", "cudaGraphLaunch"])
        name = rng.choice(["sgemm", "ncclAllReduce"])
        events += kernel(name, host, device, stream=rng.choice([7, 9]), api=api)
        events.append(call(f"cuda{rng.choice(['Stream', 'Event', 'Device'])}Synchronize", *device))
    replay = make_replay(events, [Span(0, 2, "data"), forward(2, 8)], **V100)
    gains = filter(None, replay.predict_each().values())
    assert all(0 < gain.low <= gain.likely <= gain.high for gain in gains)
    check_path(replay)


@pytest.mark.parametrize(
    ("name", "half", "bandwidth"),
    [
        ("NVIDIA A10", 125, 600),
        ("NVIDIA A100-SXM4-80GB", 312, 2039),
        ("NVIDIA L40S", 362, 864),
        ("AMD Instinct MI300X", 1307.4, 5300),
    ],
)
def test_cards_with_like_names_are_told_apart(name, half, bandwidth):
    peaks = find_peaks(name)
    assert (peaks.flops_per_second["fp16"], peaks.bytes_per_second) == (
        half * 1e12,
        bandwidth * 1e9,
    )


def test_an_unknown_card_has_no_peaks():
    names = (None, "AMD Radeon Graphics", "GeForce RTX 4090 Laptop GPU", "A100-40GB MIG 1g.5gb")
    assert [find_peaks(name) for name in names] == [None] * 4


@pytest.fixture(scope="module")
def replays(recorded_traces):
    return {name: build_replay(trace) for name, trace in recorded_traces.items()}


@pytest.mark.xdist_group("recorded_traces")
def test_real_steps_replay_within_three_percent(replays):
    assert replays
    for name, replay in replays.items():
        assert replay.replayed_seconds == pytest.approx(replay.recorded_seconds, rel=0.03), name
        assert check_path(replay), name


@pytest.mark.xdist_group("recorded_traces")
def test_recorded_steps_are_those_worked_out_independently(replays):
    expected_ms = [2.48, 2.18, 3.26, 2.74, 2.37, 2.28]
    found_ms = [
        1e3 * seconds for seconds in replays["pairs/rtx5080_eager.json.gz"].recorded_seconds[1:]
    ]
    assert found_ms == pytest.approx(expected_ms, rel=0.02)
