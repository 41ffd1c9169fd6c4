"""The audit leaves a script as it is, and never guesses at a value."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SCRIPTS, make_env, trainprof

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.waste.pricing import read_audits
from trainprof.profiler.inside.audit.values import fingerprint
from trainprof.profiler.store.run import open_run


def test_a_plain_run_prints_the_same_bit_for_bit(tmp_path):
    command = [sys.executable, SCRIPTS / "audited.py"]
    plain = subprocess.run(command, env=make_env(), capture_output=True, text=True, check=True)
    wrapped = trainprof("run", "--window", "2:4", "-o", tmp_path / "run", "--", *command)
    analysis = analyse(open_run(tmp_path / "run").repeats[0])
    audits = read_audits(analysis.measured).audits

    assert wrapped.stdout == plain.stdout
    assert wrapped.stderr.count("UserWarning") == plain.stderr.count("UserWarning") == 2
    assert [each.turns[0].kind for each in audits] == ["training", "side"]
    assert "no-audit" not in [each.id for each in analysis.report.warnings]
    used = analysis.report.instruments
    assert used.audited_iterations == 3
    assert analysis.report.whole_run.iterations == 24 - used.traced_iterations - 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.arange(100_000.0),
        lambda: torch.arange(100_000.0).view(100, -1).T.bfloat16(),
        lambda: np.arange(100_000.0),
        lambda: [1.0, 2.0, 3.0, 4.0],
    ],
)
def test_a_change_in_place_moves_the_fingerprint(make):
    value = make()
    holder = SimpleNamespace(values={"a": value})
    before = fingerprint(holder)
    assert before is not None
    assert fingerprint(SimpleNamespace(values={"a": make()})) == before

    value[1] += 1000

    assert fingerprint(holder) not in (before, None)


@pytest.mark.parametrize(
    "value", [object(), iter([1]), np.random.default_rng(0), list(range(5000)), torch.Generator()]
)
def test_a_value_whose_state_cannot_be_seen_is_unknown(value):
    assert fingerprint((1, value)) is None


@pytest.mark.parametrize("value", [None, True, (), torch.zeros(9), np.zeros(9)])
def test_a_result_that_says_nothing_is_unknown(value):
    assert fingerprint(value, is_result=True) is None
