"""A preview's lines and findings have the real job's seconds, on a fake clock.

Phases are exact. Lines that share a gap between two calls are fitted from samples, and so are not.
"""

import pytest
from fake_rehearsal import SCRIPT, FakeRehearsal, at, rehearse_two_stages
from fake_trainer import FakeTrainer, milliseconds, start_launch
from msgspec import structs

from trainprof.profiler.analysis.samples.lines import Code, hottest_lines
from trainprof.profiler.analysis.samples.placement import Sample
from trainprof.profiler.analysis.samples.slots import Slot, SlotFinder
from trainprof.profiler.analysis.timeline.labels import WAIT, Label
from trainprof.profiler.analysis.timeline.splits import split_job
from trainprof.profiler.inside import protocol
from trainprof.profiler.store.folder import read_json
from trainprof.profiler.store.records import Fact, Launch, Loader, ProcessNote
from trainprof.profiler.store.run import Process
from trainprof.profiler.workflows import analyse_folder


def seconds_by_line(report, phase):
    return {line.where: line.seconds for line in report.lines.get(phase, [])}


def test_a_line_that_is_slow_only_in_a_later_stage_is_named(tmp_path):
    report = rehearse_two_stages(tmp_path / "run").finish()
    assert (report.iterations, report.job.iterations) == (80, 2000)
    assert report.window.phases["other"].seconds == 0
    assert milliseconds(report.job) == {"data": 4000, "compute": 20_000, "other": 40_000}
    assert seconds_by_line(report, "other") == {"train.py:24": pytest.approx(40)}
    [finding] = [each for each in report.findings if each.id == "hot-line"]
    assert finding.where == "train.py:24"
    assert finding.params["share"] == pytest.approx(report.job.phases["other"].share)
    assert report.verdict.bound == "other"
    assert "slows-down" not in [each.id for each in report.findings]


def test_rare_work_that_the_rehearsal_dwells_on_keeps_its_real_share(tmp_path):
    """Line 16 fills most of the rehearsal's gap, and line 14 most of the job's."""
    t = FakeRehearsal(tmp_path / "run")
    for number in range(1, 101):
        t.train(10)
        if number % 20 == 10:
            t.skip(1980)
        t.run_line(14, 4)
        if number % 20 == 15:
            t.run_line(16, 500)
    lines = seconds_by_line(t.finish(), "other")
    assert lines == pytest.approx({"train.py:14": 40, "train.py:16": 2.5}, rel=0.01)


def test_what_follows_the_last_update_is_the_ending_and_no_part_of_the_loop(tmp_path):
    t = rehearse_two_stages(tmp_path / "run")
    t.run_line(30, 3000)
    report = t.finish()
    assert seconds_by_line(report, "ending")["train.py:30"] == pytest.approx(3, rel=0.005)
    assert list(seconds_by_line(report, "other")) == ["train.py:24"]


def test_a_phase_that_an_unfinished_rehearsal_did_not_see_is_not_measured(tmp_path):
    whole = rehearse_two_stages(tmp_path / "whole").finish()
    part = rehearse_two_stages(tmp_path / "part").finish(reached_end=False)
    assert whole.job.phases["validation"].seconds == 0
    assert part.job.phases["validation"].seconds is None


def test_a_rehearsal_whose_command_failed_has_not_shown_that_a_phase_never_comes(tmp_path):
    rehearse_two_stages(tmp_path / "run", exit_code=1).finish()
    analysis = analyse_folder(tmp_path / "run")
    assert not analysis.report.rehearsal.reached_end
    assert analysis.costs.recurring["validation"].may_come


@pytest.mark.parametrize("setup_seconds", [0, 100])
def test_a_second_loop_is_a_stage_however_long_the_setup(tmp_path, setup_seconds):
    t = FakeRehearsal(tmp_path / "run")
    t.call("logging", 1000 * setup_seconds)
    for line in (10, 20):
        for number in range(1, 41):
            t.train(line)
            if number == 30:
                t.skip(960)
    stages = [each for each in t.finish().forecast.stages if each.kind == "training"]
    assert [(each.where, each.iterations) for each in stages] == [
        ("train.py:12", 1000),
        ("train.py:22", 1000),
    ]
    assert [each.seconds.value for each in stages] == pytest.approx([12, 12])


def test_the_rehearsals_own_frames_pass_a_fetch_on_and_its_work_is_in_no_phase():
    fetch, forward = Slot(WAIT, at(10)), Slot(Label("compute", "forward"), at(10))
    finder = SlotFinder([fetch, forward], "/capture/")
    files = "rehearsal/counters.py", "marks/loading.py", "rehearsal/loaders.py"
    passing = [(f"/capture/{file}", 1, "wrapper") for file in files]
    assert finder.find(at(10, *passing, (SCRIPT, 3, "__getitem__"))) == [fetch]
    assert finder.find(at(10, *passing, ("/capture/rehearsal/rehearsal.py", 1, "_turn"))) == []


def make_code(tmp_path, *notes):
    launch = start_launch(tmp_path / "run") / "launch.json"
    about = ProcessNote(1, main_file=SCRIPT)
    return Code(Process(launch, read_json(launch, Launch), about, list(notes)), {})


@pytest.mark.parametrize(("stacks", "shown"), [(12, []), (15, ["train.py:14"])])
def test_a_line_between_calls_needs_enough_stacks(tmp_path, stacks, shown):
    lines = hottest_lines([Sample("other", "", at(14), 1.0, stacks)], make_code(tmp_path))
    assert [line.where for line in lines.get("other", [])] == shown


def test_lines_with_few_stacks_leave_their_time_to_the_call_that_the_clock_timed(tmp_path):
    samples = [
        Sample("compute", "forward", at(11, (SCRIPT, line, "forward")), 0.5, 4, at(11))
        for line in (3, 4)
    ]
    [line] = hottest_lines(samples, make_code(tmp_path))["compute"]
    assert (line.where, line.seconds) == ("train.py:11", 1.0)


def test_a_part_of_loading_with_few_stacks_stays_a_wait():
    samples = [Sample("data", "decode", (), 3.0, 30), Sample("data", "collate", (), 1.0, 10)]
    split = split_job({WAIT: 4.0}, 100, [], samples)
    assert split.phases["data"].parts == {"decode": 3.0, "wait": 1.0}


def test_a_notebooks_lines_are_named_by_cell(tmp_path):
    code = make_code(tmp_path, Fact(name="cells", value={"/tmp/ipykernel_7/123.py": 4}))
    assert code.where(("/tmp/ipykernel_7/123.py", 2, "train")) == "Cell In[4]:2"
    assert code.where(("<ipython-input-3-9f2c>", 5, "train")) == "Cell In[3]:5"


@pytest.mark.parametrize("accumulates", [True, False])
def test_a_warm_up_of_accumulation_is_no_drift(tmp_path, accumulates):
    t = FakeTrainer(start_launch(tmp_path / "run", (2, 40)))
    for number in range(45):
        size = 1 + number // 8
        for _ in range(size if accumulates else 1):
            t.fetch(2)
            t.forward(3 if accumulates else 9 * size)
            t.backward(6)
        t.step(1)
    report = t.report()
    assert ("drifting" in [each.id for each in report.warnings]) == (not accumulates)
    assert ("slows-down" in [each.id for each in report.findings]) == (not accumulates)


def test_epochs_that_were_cut_to_one_batch_are_no_restart_for_each_batch(tmp_path):
    t = FakeRehearsal(tmp_path / "run")
    loader = structs.asdict(Loader(4000, 1000, 4, 2, 2, False, False))
    fetch = t.clock.site((protocol.FETCH, None), protocol.FETCH, loader=loader)
    for number in range(40):
        if number == 0 or number > 4:
            t.call(protocol.OPEN, 50, fetch=fetch)
        t.train(10)
        if number > 3:
            t.skip(999, like=2)
    report = t.finish()
    assert report.job.iterations > 35_000
    assert not {"loader-restart", "persistent-workers"} & {each.id for each in report.findings}
