"""`watch` follows a run on a fake clock."""

import dataclasses
import io

import msgspec
import pytest
from click.testing import CliRunner
from fake_trainer import FakeTrainer, milliseconds, start_launch

from trainprof.cli import main
from trainprof.profiler.analysis.live import Watcher
from trainprof.profiler.inside import protocol
from trainprof.profiler.inside.outline.outline import Outline
from trainprof.profiler.store import folder as layout
from trainprof.profiler.store.growing import GrowingRun
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports.watch_text import StatusDisplay

GOING = {"ended_ns": None, "exit_code": None}


def start(folder, **about):
    trainer = FakeTrainer(folder, **about)
    outline = dataclasses.asdict(Outline(most_iterations=1000))
    trainer.journal.note("fact", name="outline", value=outline)
    trainer.journal.note("stage", name=protocol.CAPTURED, time_ns=0)
    return trainer


def train(trainer, iterations, fetch_ms=2, wait_ms=0):
    for _ in range(iterations):
        trainer.fetch(fetch_ms)
        trainer.forward(3)
        with trainer.inside(protocol.BACKWARD):
            trainer.spend(6)
            trainer.call(protocol.COMMUNICATION, wait_ms)
        trainer.step(1)
    trainer.journal.flush()


def end(folder, **fields):
    launch = layout.list_launches(folder.parents[1])[folder]
    layout.write_json(folder / layout.LAUNCH, msgspec.structs.replace(launch, **fields))


def test_the_recent_split_and_the_time_left_follow_the_run(tmp_path):
    trainer = start(start_launch(tmp_path, **GOING))
    watcher = Watcher(GrowingRun(tmp_path), analyse_folder)
    assert watcher.read_status().iterations == 0

    train(trainer, 300)
    assert watcher.read_status().seconds_left == pytest.approx(700 * 0.012)
    train(trainer, 200, fetch_ms=10)
    status = watcher.read_status()

    assert (status.iterations, status.total_iterations, status.has_ended) == (500, 1000, False)
    assert milliseconds(status.recent) == {"data": 1000, "compute": 1000}
    assert milliseconds(status.window) == {"data": 12, "compute": 60}
    assert status.seconds_left == pytest.approx(500 * 0.020)
    end(trainer.folder, exit_code=3)
    assert (watcher.read_status().has_ended, watcher.read_status().exit_code) == (True, 3)


def test_old_records_are_not_read_again_and_half_a_block_is_awaited(tmp_path):
    trainer, analysed = start(start_launch(tmp_path, **GOING)), []
    watcher = Watcher(GrowingRun(tmp_path), lambda folder: analysed.append(folder))
    train(trainer, 200)
    watcher.read_status()
    marks = trainer.folder / "1.marks"
    old = marks.stat().st_size
    train(trainer, 50)
    new = marks.read_bytes()[old:]

    marks.write_bytes(bytes(old) + new[:20])
    assert watcher.read_status().iterations == 200
    marks.write_bytes(bytes(old) + new)
    assert watcher.read_status().iterations == 250
    assert len(analysed) == 1


def test_the_slowest_rank_is_the_one_that_waits_least(tmp_path):
    folder = start_launch(tmp_path, **GOING)
    for rank, (fetch_ms, wait_ms) in enumerate([(2, 5), (7, 0), (3, 4)]):
        train(start(folder, pid=rank + 1, rank=rank, world_size=3), 20, fetch_ms, wait_ms)
    stream = io.StringIO()
    display = StatusDisplay(tmp_path, stream)
    for _ in range(2):
        display.show(Watcher(GrowingRun(tmp_path), analyse_folder).read_status())

    assert stream.getvalue().count("Rank 1 is the slowest of 3: it works for 17.0 ms") == 1
    assert "\x1b" not in stream.getvalue()


def test_the_command_ends_with_a_run_whose_launcher_was_killed(tmp_path):
    folder = start_launch(tmp_path, **GOING)
    train(start(folder), 20)
    folder.rename(folder.with_name("1-host-2147483647"))
    result = CliRunner().invoke(main, ["watch", str(tmp_path)], catch_exceptions=False)

    assert result.output.startswith("Iteration 20, 12.0 ms each. Recently 83% compute, 17% data.")
    assert "The run was killed." in result.output


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    result = CliRunner().invoke(main, ["watch", str(tmp_path)])

    assert (result.exit_code, "is not a run folder" in result.output) == (1, True)
