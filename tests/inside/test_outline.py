"""A plain run reads the job's length and its periodic work from the running loop's source."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest

from trainprof.profiler.inside.outline.reader import OutlineReader

EPOCHS = """
for epoch in range(7):
    for index in range(20):
        update()
        if index >= 15:
            break
    if (epoch + 1) % 2 == 0:
        validate()
"""
STEPS = """
step = 0
while step < 90:
    update()
    step += 1
    if step % 30:
        continue
    validate()
"""


def read_outline(path, source):
    notes, completed = [], itertools.count()
    journal = SimpleNamespace(note=lambda _, name, value: notes.append(value))
    survey = OutlineReader(SimpleNamespace(overhead=contextlib.nullcontext, journal=journal))
    path.write_text(source)
    names = {"update": lambda: survey.on_boundary(next(completed)), "validate": list}
    exec(compile(source, path, "exec"), names)
    [outline] = notes
    return outline


@pytest.mark.parametrize(
    ("source", "length", "period"),
    [
        (EPOCHS, {"epochs": 7, "epoch_iterations": 20, "most_iterations": None}, (2, True)),
        (STEPS, {"epochs": None, "epoch_iterations": None, "most_iterations": 90}, (30, False)),
    ],
    ids=["epochs", "steps"],
)
def test_a_loop_gives_its_length_and_the_period_of_its_validation(tmp_path, source, length, period):
    outline = read_outline(tmp_path / "train.py", source)

    [work] = outline["periodic"]
    assert {name: outline[name] for name in length} == length
    assert (work["every"], work["in_epochs"], work["phases"]) == (*period, {"validation": 8})
