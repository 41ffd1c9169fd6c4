"""Exported stacks nest, whatever the program did and whatever py-spy saw of it."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from fake_trainer import FakeTrainer, start_launch
from hypothesis import given
from hypothesis import strategies as st

from trainprof.profiler.analysis.samples.flames import build_flame
from trainprof.profiler.store.folder import write_json
from trainprof.profiler.store.records import Samples, ThreadSamples
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports import speedscope

# The loop makes one marked call on every second line, and py-spy may find it on any.
CALLS = {2: "fetch", 4: "forward", 6: "backward", 8: "logging", 10: "plotting"}
LINES = [("/project/train.py", line, "main") for line in range(1, 12)]
WRAPPERS = [("/capture/loading.py", 1, "wrapper"), ("/capture/compute.py", 1, "wrapper")]
BELOW = [("/project/model.py", line, name) for line in (1, 2) for name in "fg"]
FRAMES = [*LINES, *WRAPPERS, *BELOW]

iterations = st.lists(st.tuples(*[st.integers(0, 9)] * len(CALLS)), min_size=8, max_size=10)
stacks = st.builds(
    lambda line, below: [FRAMES.index(frame) for frame in (line, *below)],
    st.sampled_from(LINES),
    st.lists(st.sampled_from(WRAPPERS + BELOW), max_size=6),
)
samples = st.lists(st.tuples(stacks, st.integers(1, 50)), max_size=30)


def analyse(lengths_ms, seen):
    with tempfile.TemporaryDirectory() as run:
        trainer = FakeTrainer(start_launch(Path(run)), capture_folder="/capture/")
        for row in lengths_ms:
            for (line, kind), ms in zip(CALLS.items(), row, strict=True):
                if ms or line <= 6:
                    trainer.call(kind, ms, stack=[LINES[line - 1]])
                trainer.spend(1)
            trainer.step(1)
        trainer.close()
        write_json(
            trainer.folder / "1.samples.json", Samples(100, FRAMES, [ThreadSamples(1, 0, seen)])
        )
        return analyse_folder(Path(run))


@given(iterations, samples)
def test_stacks_nest_in_speedscope_and_in_the_flame_graph(lengths_ms, seen):
    analysis = analyse(lengths_ms, seen)
    check_speedscopes_stacks_stand_under_their_phase_and_fill_it(analysis)
    check_no_flame_is_narrower_than_those_it_holds(analysis)


def check_speedscopes_stacks_stand_under_their_phase_and_fill_it(analysis):
    document = json.loads(speedscope.render(analysis))
    frames, window = document["shared"]["frames"], document["profiles"][0]
    seconds = Counter()
    for stack, weight in zip(window["samples"], window["weights"], strict=True):
        phase, *below = (frames[index]["name"] for index in stack)
        assert set(below) <= {"main", "f", "g", "(not sampled)"}
        assert weight > 0
        seconds[phase] += weight

    phases = analysis.report.window.phases
    assert seconds == pytest.approx({name: x.seconds for name, x in phases.items() if x.seconds})
    assert window["endValue"] == pytest.approx(analysis.report.window.seconds)


def check_no_flame_is_narrower_than_those_it_holds(analysis):
    nodes = [build_flame(analysis.measured.sampled.window, analysis.measured.code)]
    assert nodes[0].seconds == pytest.approx(analysis.report.window.seconds)
    for node in nodes:
        assert sum(child.seconds for child in node.children.values()) <= node.seconds + 1e-12
        nodes += node.children.values()
