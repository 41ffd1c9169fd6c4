"""Lightning, Transformers and Accelerate. benchmarks/accuracy.py measures their shares."""

import pytest
from helpers import LOOPS, profile_in_turn

from trainprof.profiler.store.run import open_run

pytestmark = pytest.mark.xdist_group("frameworks")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    scripts = LOOPS.with_name("frameworks").glob("with_*.py")
    commands = {script.stem: (script, "--iterations", 10) for script in sorted(scripts)}
    return profile_in_turn(tmp_path_factory.mktemp("frameworks"), commands)


@pytest.mark.parametrize(
    ("framework", "checkpoints", "setting"),
    [
        ("lightning", 0, "val_check_interval"),
        ("transformers", 1, "eval_steps"),
        ("accelerate", 0, " * ACCUMULATED"),
    ],
)
def test_a_framework_is_profiled_unmodified(runs, framework, checkpoints, setting):
    run = runs[f"with_{framework}"]
    report = run.report
    assert (report["iterations"], report["complete"]) == (10, True)
    happened = {name: phase["occurrences"] for name, phase in report["window"]["phases"].items()}
    expected = {"data": 6, "compute": 6, "validation": 3, "checkpoint": checkpoints, "plotting": 0}
    assert happened.items() >= expected.items()
    assert open_run(run.folder).repeats[0].processes[0].facts["framework"] == framework
    (finding,) = [each for each in report["findings"] if each["id"] == "validate-less"]
    assert setting in finding["fix"]
    assert finding["tune"]
