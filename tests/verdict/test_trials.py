"""Real trials of a long job: they are cut alike, and their proof is exact."""

import contextlib
import math
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from trainprof.profiler.changes.edits import Edit
from trainprof.profiler.fixes.fix import Allowance, Change
from trainprof.profiler.launch.fork_client import count_program_words
from trainprof.profiler.verdict.proof import proof
from trainprof.profiler.verdict.trials import judge
from trainprof.profiler.verdict.trials.judge import Budget, TrialPair, Trials, Variant
from trainprof.profiler.verdict.trials.runner import Runner, TrialSetup

pytestmark = pytest.mark.xdist_group("trials")

SCRIPT = Path(__file__).with_name("scripts") / "long_job.py"
ITERATIONS = 12 * 5000
# No speed is measured here, so the trials need not dwell on anything.
HASTE = {"_WINDOW_SECONDS": 0.05, "_SIDE_SECONDS": 0, "_EASY_SECONDS": 0.1, "_EASY_SHARE": 0}


@pytest.fixture(scope="module")
def settle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    script = shutil.copy(SCRIPT, folder)
    job = TrialSetup([sys.executable, script], folder / "out")
    job.prepare()
    with contextlib.closing(Runner(job, SimpleNamespace(say=print, begin=print))) as runner:
        baseline = Variant(Change(title="before"), job.folder / "before")
        profile = runner.profile(baseline.change, (2, 8), 300)
        runner.preload()
        with mock.patch.multiple(judge, **HASTE):
            trials = Trials(runner, profile, Budget(300, deadline=math.inf))
        trials.run_baseline(baseline)

        def settle(arguments="", code=None):
            files = ((script, (code + SCRIPT.read_text()).encode()),) if code else ()
            edit = Edit(arguments=(tuple(arguments.split()),), files=files)
            change = Change(title=arguments, edit=edit)
            duel = TrialPair(
                trials, baseline, Variant(change, job.folder / str(runner.runs)), change
            )
            duel.settle_proof()
            return duel

        yield settle


@pytest.fixture
def prove(settle):
    return lambda *arguments, **options: settle(*arguments, **options).proof.learning


def test_workers_shift_no_random_number(prove):
    learning = prove("--workers 2")
    assert (learning.verdict, learning.reached_end) == ("identical", True)
    assert learning.iterations < learning.job_iterations / 10 == ITERATIONS / 10


def test_a_rarer_validation_is_identical_but_for_its_trade_off(settle):
    duel = settle("--validate-every 3")
    records = [[run.record for run in variant.runs] for variant in (duel.before, duel.after)]
    assert proof.prove(*records, [Allowance.VALIDATION], [3]).learning.verdict == "identical"
    [difference] = duel.proof.learning.differences
    assert (difference.what, "`epoch` comes" in difference.detail) == ("figures", True)


def test_workers_that_miss_a_late_change_to_the_data_are_found(prove):
    learning = prove("--workers 1 --persistent")
    assert (learning.differences[0].what, learning.differences[0].epoch) == ("batches", 9)
    assert learning.detail == "From epoch 9 (iteration 40,001) the batches differ."


def test_a_test_that_only_the_changed_job_makes_is_landed_on(prove):
    first = prove("--late-epoch 5").differences[0]
    assert (first.what, first.epoch) == ("learning rates", 6)


def test_fewer_epochs_are_a_shorter_job(prove):
    assert prove("--epochs 11").detail == "The job has 55,000 iterations, not 60,000."


def test_rounding_is_no_difference_and_not_identical(prove):
    learning = prove("--double")
    assert (learning.verdict, learning.is_proved) == ("no-difference-seen", True)


def test_a_variable_that_the_script_sets_reaches_its_libraries(prove):
    """It comes last, since all later trials start afresh."""
    code = (
        "import os, sys\nos.environ['OMP_NUM_THREADS'] = '2'\nassert 'torch' not in sys.modules\n"
    )
    assert prove(code=code).is_proved


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("python train.py --lr 1", 2),
        ("env A=1 python3.11 -u -m package.train x", 6),
        ("python -I train.py", None),
        ("env PYTHONPATH=. python train.py", None),
        ("bash run.sh", None),
    ],
)
def test_only_a_plain_python_is_started_ahead(command, count):
    assert count_program_words(command.split()) == count
