"""Loops that another library feeds or runs."""

import shutil

from helpers import SCRIPTS, profile_command, python

FITTER = """
from toy import Learner, make_loader, spin

def fit():
    learner, held_out = Learner(), make_loader(100)
    for batch in make_loader(40):
        learner.update(batch)
        spin(0.01)
        learner.score(held_out)
"""


def test_rollouts_are_told_from_evaluations(tmp_path):
    report = profile_command(tmp_path, python("agent.py")).report

    assert report["iterations"] == 12
    assert report["occasions"]["validation"].items() >= {"times": 2, "every": 6}.items()
    assert set(report["window"]["phases"]["other"]["parts"]) >= {"rollout", "environment"}


def test_torchdatas_loader_is_looked_into(tmp_path):
    report = profile_command(tmp_path, python("resumable.py")).report

    assert report["window"]["phases"]["data"]["occurrences"] == 6
    assert "loader-workers" in [finding["id"] for finding in report["findings"]]


def test_a_librarys_fit_is_never_put_under_a_condition(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "fitter.py").write_text(FITTER)
    (tmp_path / "train.py").write_text("import fitter\n\nfitter.fit()\n")
    shutil.copy(SCRIPTS / "toy.py", library)

    run = profile_command(tmp_path, python(tmp_path / "train.py"), env={"PYTHONPATH": library})

    [finding] = [each for each in run.report["findings"] if each["id"] == "validate-less"]
    assert finding["where"] == "train.py:3"
    assert finding["fix"].startswith("# This line's library runs the loop. Set its validation")
