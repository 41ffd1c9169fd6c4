"""Predictions on hand-built records, where the right answer is known exactly."""

import os
from pathlib import Path

import pytest

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.timeline.labels import WAIT, Label
from trainprof.profiler.fixes.common.effects import Estimate, chain, keep_share
from trainprof.profiler.fixes.fix import Change, Fix, Order
from trainprof.profiler.fixes.plan import advise
from trainprof.profiler.fixes.registry import list_fixes
from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.journal import pack_marks
from trainprof.profiler.inside.probes.housekeeping import CLEANUP
from trainprof.profiler.store import resource_log
from trainprof.profiler.store.records import Fact, Launch, Loader, Machine, ProcessNote, Site
from trainprof.profiler.store.run import Process, Repeat

FETCH, FORWARD, BACKWARD, STEP, VAL_FETCH, VAL_FORWARD, PLOT, SAVE, LOG, COLLECT = range(16, 26)
GIB = 2**30


def make_sites():
    loader = Loader(16_000, 1000, 16, 0, None, False, False)
    return [
        Site(code=FETCH, kind="fetch", loader=loader),
        Site(code=FORWARD, kind="forward", module=1),
        Site(code=BACKWARD, kind="backward"),
        Site(code=STEP, kind="optimizer"),
        Site(code=VAL_FETCH, kind="fetch", loader=Loader(32, 2, 16, 0, None, False, False)),
        Site(code=VAL_FORWARD, kind="forward", module=1, grad=False, training=False),
        Site(code=PLOT, kind="plotting"),
        Site(code=SAVE, kind="checkpoint"),
        Site(code=LOG, kind="logging"),
        Site(code=COLLECT, kind=CLEANUP, name="gc.collect"),
    ]


@pytest.fixture
def make_report(tmp_path):
    """Every iteration loads for `load_ms` and computes for 100. `after` gives its other calls."""

    def make(
        load_ms=1,
        after=lambda _: (),
        facts=None,
        rows=(),
        iterations=100,
        stall_ms=lambda _: 0,
        **ending,
    ):
        marks, now = [], 0
        for iteration in range(1, iterations + 1):
            forward = (FORWARD, 40 + stall_ms(iteration))
            calls = [(FETCH, load_ms), forward, (BACKWARD, 50), (STEP, 10), *after(iteration)]
            for code, milliseconds in calls:
                marks += [code, now, protocol.EXIT, now := now + milliseconds * 10**6]
                marks += [protocol.UPDATE, now] if code == STEP else []
        (tmp_path / "1.marks").write_bytes(pack_marks(marks))
        (tmp_path / "1.usage").unlink(missing_ok=True)
        resource_log.append_rows(tmp_path / "1.usage", list(rows))
        launch = Launch(
            repeat=1,
            command=[],
            directory=os.sep,
            created="",
            version="",
            machine=Machine(),
            window_start=10,
            window_stop=50,
            started_ns=0,
            **{"exit_code": 0, **ending},
        )
        notes = [Fact(name=name, value=value) for name, value in (facts or {}).items()]
        about = ProcessNote(1, torch_threads=2)
        process = Process(Path(tmp_path, "1"), launch, about, [*make_sites(), *notes])
        return advise(analyse(Repeat([launch], [process]))).report

    return make


def validate(every, *more):
    calls = [(VAL_FETCH, 50), (VAL_FORWARD, 150)] * 2 + list(more)
    return lambda iteration: () if iteration % every else calls


def use_cores(limit, trainer, idle):
    readings = [
        resource_log.Reading(t * 10**9, t * 10**9, GIB, GIB, trainer * t, None, 0, 0, idle * t, 0)
        for t in range(60)
    ]
    return [resource_log.Limits(limit, 8 * GIB), *readings]


def fetching(cpu, queued=0.0):
    return {f"fetches:{FETCH}": {"seconds": 1, "cpu_seconds": cpu, "queued_seconds": queued}}


def list_ids(report):
    assert "advice-fault" not in [warning.id for warning in report.warnings]
    return [finding.id for finding in report.findings]


@pytest.mark.parametrize(
    ("name", "calls", "costly_every", "cheap_every"),
    [
        ("validate-less", [(VAL_FETCH, 25), (VAL_FORWARD, 25)] * 2, 5, 10),
        ("log-less", [(LOG, 10)], 1, 2),
        ("checkpoint-less", [(SAVE, 50)], 5, 10),
        ("plot-less", [(PLOT, 50)], 10, 20),
        ("gc-in-loop", [(COLLECT, 50)], 10, 20),
    ],
)
def test_work_is_reported_only_if_it_is_done_often_enough_to_matter(
    make_report, name, calls, costly_every, cheap_every
):
    assert list_ids(make_report(after=lambda n: () if n % costly_every else calls)) == [name]
    assert list_ids(make_report(after=lambda n: () if n % cheap_every else calls)) == []


def test_validating_less_saves_the_validations_that_are_dropped(make_report):
    (finding,) = make_report(after=validate(10)).findings

    assert finding.params == {"every": 50}
    assert finding.speedup.value == pytest.approx((10.1 + 4) / (10.1 + 0.8))
    assert finding.speedup.low < finding.speedup.value < finding.speedup.high


def test_a_stopped_run_counts_its_share_of_the_next_validation(make_report):
    (finding,) = make_report(after=validate(10), iterations=59, stopped=True).findings
    assert finding.speedup.value == pytest.approx((1.01 + 0.4) / (1.01 + 0.08))


def test_a_parting_validation_does_not_set_the_interval(make_report):
    calls = [(VAL_FETCH, 100), (VAL_FORWARD, 300)] * 2
    report = make_report(after=lambda n: calls if n in (50, 55) else (), iterations=55)
    assert list_ids(report) == []


def test_checkpoints_that_follow_validation_go_with_it_at_a_stated_risk(make_report):
    report = make_report(after=validate(10, (SAVE, 100)))
    finding = report.findings[0]

    assert list_ids(report) == ["validate-less", "checkpoint-less"]
    assert "a crash could lose 40 more iterations, or 4.04 s" in finding.trade_off
    assert finding.speedup.value == pytest.approx((10.1 + 5) / (10.1 + 1))
    assert report.plan.findings == ["validate-less"]


def test_a_save_at_the_very_end_does_not_follow_validation(make_report):
    report = make_report(after=lambda n: [*validate(10)(n), *[(SAVE, 100)] * (n == 100)])
    assert "crash" not in report.findings[0].trade_off


def test_findings_are_ranked_by_gain_and_planned_together(make_report):
    report = make_report(after=validate(10, (PLOT, 900)))

    assert list_ids(report) == report.plan.findings == ["plot-less", "validate-less"]
    assert report.findings[1].params == {"every": 20}
    assert report.plan.speedup.value == pytest.approx((10.1 + 4 + 9) / (10.1 + 2 + 0.9))


def test_no_second_is_saved_twice():
    loading = Label("validation", "data")
    both = chain(
        [
            keep_share({"validation": Estimate.exactly(0.2)}),
            keep_share({loading: Estimate.exactly(0.5)}),
        ]
    )
    assert both({loading: 10.0}, "likely") == {loading: pytest.approx(1.0)}


@pytest.mark.parametrize(
    ("framework", "setting"),
    [("lightning", "val_check_interval=50"), ("transformers", "eval_steps=50"), (None, "% 50")],
)
def test_a_fix_uses_the_frameworks_own_setting(make_report, framework, setting):
    report = make_report(after=validate(10), facts={"framework": framework})
    assert setting in report.findings[0].fix


@pytest.mark.parametrize(
    ("facts", "cores", "is_advised"),
    [
        pytest.param(fetching(1), (8, 1.7, 6.3), True, id="cores are free"),
        pytest.param(fetching(1), (2, 1.7, 0.3), False, id="compute fills the cores"),
        pytest.param(fetching(1), (2, 1.7, 60), False, id="a quota hides the host's idle cores"),
        pytest.param(fetching(1), (8, 1.7, 0.1), False, id="other programs fill the cores"),
        pytest.param(fetching(0.02), (2, 1.4, 0.6), True, id="the wait is for storage"),
        pytest.param(fetching(0.4, 0.6), (2, 1, 0), False, id="the wait is for a core"),
    ],
)
def test_workers_are_advised_only_where_they_have_room(make_report, facts, cores, is_advised):
    report = make_report(load_ms=50, facts=facts, rows=use_cores(*cores))
    assert ("loader-workers" in list_ids(report)) == is_advised


def test_workers_cannot_gain_more_than_the_wait(make_report):
    (finding,) = make_report(load_ms=50, facts=fetching(1), rows=use_cores(8, 1.7, 6.3)).findings

    assert finding.params["workers"] == 1
    assert 1.35 < finding.speedup.value < 1.5


@pytest.mark.parametrize(("cpu", "workers"), [(1, 2), (0.05, 6)])
def test_workers_outnumber_the_cores_only_as_far_as_they_wait(make_report, cpu, workers):
    report = make_report(load_ms=500, facts=fetching(cpu), rows=use_cores(2, 1, 1))
    params = {finding.id: finding.params for finding in report.findings}
    assert params["loader-workers"]["workers"] == workers


def test_a_fix_that_loses_after_the_others_is_not_planned(make_report, monkeypatch):
    def register(name, effect, order):
        advice = Change(title="", place=None, evidence="", action="", snippet="", effect=effect)
        fix = Fix(name, name, "data", lambda _: [advice], order=order)
        monkeypatch.setitem(list_fixes(), name, fix)

    def hide_at_a_price(costs, _):
        return {**costs, WAIT: 1.0}

    register("lighten", keep_share({WAIT: Estimate.exactly(0.1)}), Order.REMOVES_WORK)
    register("hide", hide_at_a_price, Order.HIDES_WORK)
    report = make_report(load_ms=50)

    assert (list_ids(report), report.plan.findings) == (["lighten", "hide"], ["lighten"])
    assert report.plan.speedup.value == pytest.approx(15 / 10.5)


def test_padding_saves_the_stalls_and_all_that_the_costs_spread_from_them(make_report):
    """The second of 20 iterations compiles for 1.9 s, and the first is priced at the mean."""
    shapes = [[n, [4, 8 if n % 2 else 4], 1 + (n > 1)] for n in range(1, 21)]
    report = make_report(
        stall_ms=lambda n: 1900 * (n == 2), facts={"shapes": shapes}, iterations=20
    )
    (finding,) = [each for each in report.findings if each.id == "varying-shapes"]
    assert finding.speedup.value == pytest.approx((19 * 101 + 1900) / (19 * 101))


def test_threads_are_fitted_to_a_quota(make_report):
    facts = {"settings": {"threads": 64, "cudnn_benchmark": False}}
    (finding,) = make_report(facts=facts, rows=use_cores(4, 4, 60)).findings
    assert (finding.id, finding.params, finding.speedup) == ("threads", {"threads": 4}, None)


def test_a_fix_that_fails_costs_a_warning_and_not_the_report(make_report, monkeypatch):
    monkeypatch.setitem(list_fixes(), "plot-less", Fix("plot-less", "", None, lambda _: 1 / 0))
    report = make_report(after=validate(10))

    assert [finding.id for finding in report.findings] == ["validate-less"]
    assert "plot-less" in next(w.message for w in report.warnings if w.id == "advice-fault")


def test_facts_of_the_wrong_type_count_as_absent(make_report):
    names = ["graphs", "figures", "shapes", "modules", "settings", "memory_split", "loader:16"]
    assert list_ids(make_report(facts=dict.fromkeys(names, "?"))) == []


@pytest.mark.parametrize(("rows", "is_reported"), [([resource_log.Kills(1)], True), ([], False)])
def test_a_kill_is_laid_to_memory_only_if_the_kernel_counted_one(make_report, rows, is_reported):
    stack = [["/train.py", 7, "main"], ["/site-packages/torch/autograd/graph.py", 1, "backward"]]
    facts = {"peak_stack": stack, "memory_split": {"parameters": GIB}}
    death = make_report(facts=facts, rows=rows, iterations=3, exit_code=137).memory.out_of_memory

    assert (death is not None) == is_reported
    if is_reported:
        assert (death.phase, death.part, death.iteration) == ("compute", "backward", 4)
        assert death.where.endswith("train.py:7")
        assert "1.0 GiB of parameters" in death.message


def test_the_devices_peak_and_failure_are_reported(make_report):
    message = "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    facts = {
        "device_memory": [250 * 10**6, 290 * 10**6, GIB, 7 * GIB, 8 * GIB],
        "out_of_memory": {"message": message, "stack": []},
        "memory_split": {"parameters": GIB},
    }
    memory = make_report(facts=facts, exit_code=1).memory

    assert (memory.device.peak_bytes, memory.device.limit_bytes) == (7 * GIB, 8 * GIB)
    assert (memory.device.peak_phase, memory.device.peak_iteration) == ("compute", 3)
    assert (memory.out_of_memory.memory, memory.out_of_memory.requested_bytes) == (
        "device",
        2 * GIB,
    )
