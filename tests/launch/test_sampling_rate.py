import os
from types import SimpleNamespace

import pytest

from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.rehearsal.settings import RehearsalSettings, TrialCuts
from trainprof.profiler.launch import monitor
from trainprof.profiler.launch.options import Options
from trainprof.profiler.launch.samplers import sampling
from trainprof.profiler.launch.samplers.sampling import (
    CoreUse,
    SamplingRate,
    choose_rehearsal_rate,
    choose_window_rate,
)
from trainprof.profiler.store.folder import create_run, write_notes
from trainprof.profiler.store.records import Loader, ProcessNote, Site, Stage

FULL = CoreUse(cores=2, busy_threads=2)


@pytest.mark.parametrize(
    ("seconds", "core_use", "expected"),
    [
        pytest.param(60, CoreUse(2, busy_threads=1), SamplingRate(100, True), id="a free core"),
        pytest.param(1, FULL, SamplingRate(100, False), id="a brief window"),
        pytest.param(3, FULL._replace(workers=1), SamplingRate(40, True), id="enough samples"),
        pytest.param(60, FULL, SamplingRate(25, False), id="a long window"),
        pytest.param(None, FULL, SamplingRate(50, True), id="an epoch of unknown length"),
        pytest.param(1, FULL._replace(workers=6), SamplingRate(14, True), id="many workers"),
        pytest.param(
            None, CoreUse(2, workers=6), SamplingRate(14, True), id="idle threads, many workers"
        ),
        pytest.param(5, CoreUse(64, 8, workers=56), SamplingRate(50, True), id="eight ranks"),
        pytest.param(5, CoreUse(64, workers=8), SamplingRate(100, True), id="cores for all"),
        pytest.param(5, CoreUse(0.5, workers=64), SamplingRate(1, True), id="never none"),
    ],
)
def test_py_spy_works_less_where_it_takes_a_core_from_training(seconds, core_use, expected):
    assert choose_window_rate(seconds and seconds * 10**9, core_use) == expected


def test_a_faster_trial_is_sampled_no_harder_than_its_baseline():
    fast, slow = (
        choose_window_rate(seconds * 10**9, FULL, is_compared=True) for seconds in (1, 60)
    )
    assert fast == slow == SamplingRate(25, False)


@pytest.mark.parametrize("opens_with_the_run", [False, True])
def test_the_rate_allows_for_the_workers_of_a_loader(tmp_path, monkeypatch, opens_with_the_run):
    rates, clock = [], SimpleNamespace(now_ns=0, monotonic=lambda: 0)
    clock.perf_counter_ns = lambda: clock.now_ns
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(monitor, "count_usable_cores", lambda _: 2)
    monkeypatch.setattr(sampling.Sampling, "start_loop", lambda *given: rates.append(given[3]))
    create_run(tmp_path)
    watcher, notes = monitor.Monitor(tmp_path, ["python"], Options()), [ProcessNote(os.getpid())]

    def tell(*news):
        notes.extend(news)
        write_notes(watcher.folder / f"{os.getpid()}.notes", notes)
        watcher.poll()

    loader = Site(code=16, kind="fetch", loader=Loader(64, 16, 4, 6, 2, False, False))
    opened = Stage(name=protocol.WINDOW_OPEN, time_ns=0)
    if opens_with_the_run:
        tell(opened)
        clock.now_ns += 10**9
        tell(loader)
    else:
        tell(loader, Stage(name=protocol.TRAINING, time_ns=0), opened)
    assert rates == [SamplingRate(14, follows_children=True)]


@pytest.mark.parametrize(
    ("options", "periods"),
    [
        (Options(), ["window"]),
        (Options(rehearsal=RehearsalSettings()), ["early", "window", "later"]),
        (Options(rehearsal=RehearsalSettings(trial=TrialCuts())), ["window"]),
        (
            Options(rehearsal=RehearsalSettings(is_brief=True), trace=True),
            ["early", "window", "later"],
        ),
    ],
)
def test_only_a_rehearsal_with_findings_is_sampled_throughout(
    tmp_path, monkeypatch, options, periods
):
    started = []
    monkeypatch.setattr(sampling.Sampling, "start_loop", lambda *given: started.append(given[2]))
    create_run(tmp_path)
    watcher, notes = monitor.Monitor(tmp_path, ["python"], options), [ProcessNote(os.getpid())]
    last = protocol.REHEARSING if options.rehearsal else protocol.CAPTURED
    for stage in (protocol.TRAINING, protocol.WINDOW_OPEN, protocol.WINDOW_CLOSED, last):
        notes.append(Stage(name=stage, time_ns=0))
        write_notes(watcher.folder / f"{os.getpid()}.notes", notes)
        watcher.poll()
    assert started == periods


def test_a_rehearsal_on_full_cores_is_sampled_gently():
    assert choose_rehearsal_rate(FULL) == SamplingRate(25, follows_children=False)
