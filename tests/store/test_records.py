"""Invariants of the records, over random programs and damaged files."""

import json
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from fake_trainer import FakeTrainer, start_launch
from hypothesis import given
from hypothesis import strategies as st

from trainprof.profiler import ProfilerError, load_report
from trainprof.profiler.inside import protocol
from trainprof.profiler.launch.samplers.py_spy import parse_raw
from trainprof.profiler.store.folder import encode_json

ACTIONS = {
    "open": lambda t: t.open(ms=1),
    "fetch": lambda t: t.fetch(2),
    "fetch another": lambda t: t.fetch(2, "val"),
    "exhaust": lambda t: t.exhaust(),
    "forward": lambda t: t.forward(3),
    "evaluate": lambda t: t.forward(3, grad=False, training=False),
    "backward": lambda t: t.backward(5),
    "step": lambda t: t.step(1),
    "step another": lambda t: t.step(1, optimizer=2),
    "learn": lambda t: t.learn(),
    "validate": lambda t: t.validate(),
    "print": lambda t: t.call("logging", 1),
    "wait": lambda t: t.spend(7),
    "return": lambda t: t.clock.mark(protocol.RETURNED),
    "flush": lambda t: t.journal.flush(),
}
programs = st.lists(st.sampled_from(sorted(ACTIONS)), max_size=40)


@contextmanager
def recording(program):
    with tempfile.TemporaryDirectory() as scratch:
        trainer = FakeTrainer(start_launch(Path(scratch), exit_code=137))
        for action in program:
            ACTIONS[action](trainer)
        trainer.close()
        yield trainer


@given(programs)
def test_phases_sum_to_the_time_that_passed(program):
    with recording(["fetch", "learn", *program, "fetch", "learn"]) as trainer:
        report = trainer.report()
    assert report.iterations == trainer.counter.count
    assert report.setup_seconds + report.whole_run.seconds == pytest.approx(trainer.now_ns / 1e9)
    for split in (report.window, report.whole_run):
        seconds = [phase.seconds or 0 for phase in split.phases.values()]
        assert min(seconds) >= 0
        assert sum(seconds) == pytest.approx(split.seconds)


@given(programs, st.floats(0, 1), st.floats(0, 1))
def test_any_prefix_of_the_records_opens(program, marks_kept, notes_kept):
    with recording(["learn", "flush", *program]) as trainer:
        for suffix, kept in ((".marks", marks_kept), (".notes", notes_kept)):
            file = Path(trainer.journal.stem + suffix)
            file.write_bytes(file.read_bytes()[: round(kept * file.stat().st_size)])
        report = load_report(trainer.folder.parents[1])
    assert not report.complete
    assert report.iterations <= trainer.counter.count


@given(programs, st.sampled_from(["1.marks", "1.notes", "launch.json"]), st.data())
def test_a_damaged_file_opens_or_is_refused(program, name, data):
    with recording(["fetch", "learn", "flush", *program]) as trainer:
        content = bytearray((trainer.folder / name).read_bytes())
        for share, byte in data.draw(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)))):
            content[int(share * len(content))] = byte
        (trainer.folder / name).write_bytes(content)
        with suppress(ProfilerError):
            assert load_report(trainer.folder.parents[1]).iterations <= trainer.counter.count


def test_a_newer_format_is_refused_with_the_remedy(t):
    run = t.folder.parents[1]
    (run / "run.json").write_text(json.dumps({"format": 999}))
    with pytest.raises(ProfilerError, match=r"format 999.*Upgrade trainprof"):
        load_report(run)


def test_py_spys_output_is_read_whatever_the_command_line_and_paths_hold():
    raw = (
        'process 5:"python -c a;b\nc (d) 7";process 6:"python --token x";thread (6): MainThread;'
        "<module> (/my (old) runs/a.py:5);A.f (/b.py:3) 145\n"
        'process 5:"python";thread (0x7F): Thread-1 (sleep) 2\n'
        'process 5:"python";thread (0x7F);<module> (stray memory\0\0on.py:5) 1\n'
        'process 5:"python";thread (0x7F);g (/b.py) 3\n'
    )
    samples = parse_raw(raw, 100)
    assert samples.frames == [
        ("/my (old) runs/a.py", 5, "<module>"),
        ("/b.py", 3, "A.f"),
        ("/b.py", 0, "g"),
    ]
    threads = [(each.pid, each.thread_id, each.stacks) for each in samples.threads]
    assert threads == [(6, 6, [([0, 1], 145)]), (5, 127, [([2], 3)])]


def test_stacks_that_name_no_process_are_the_sampled_ones():
    samples = parse_raw("thread (6): MainThread;f (/a.py:5) 4\nthread (7);g (/a.py:9) 2\n", 25, 6)
    threads = [(each.pid, each.thread_id, each.stacks) for each in samples.threads]
    assert threads == [(6, 6, [([0], 4)]), (6, 7, [([1], 2)])]


@given(
    st.lists(
        st.sampled_from(['process 1:"', '";', "thread (", "2", "x", ")", ";", " (", " 3", "\n"])
    )
)
def test_py_spys_output_is_read_however_broken(pieces):
    samples = parse_raw("".join(pieces), 100)
    assert all(count > 0 for each in samples.threads for _, count in each.stacks)


def test_a_record_that_cannot_be_read_is_warned_of_and_a_later_versions_is_not(t):
    t.learn()
    t.journal.note("hologram", depth=3)
    assert "unread-record" not in [each.id for each in t.report().warnings]
    t.journal.note("site", code="seventeen", kind="fetch")
    assert "unread-record" in [each.id for each in t.report().warnings]


def test_numpy_numbers_are_written_as_plain_ones():
    figures = {"share": np.float64(0.25), "count": np.int64(3), "is_sure": np.bool_(True)}

    assert encode_json(figures) == b'{"share":0.25,"count":3,"is_sure":true}'
