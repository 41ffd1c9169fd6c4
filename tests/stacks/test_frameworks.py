"""Lightning, Transformers and Accelerate. benchmarks/accuracy.py measures their shares."""

import pytest
from helpers import LOOPS, QUICK, profile_command, python

from trainprof.profiler.store.run import open_run


@pytest.mark.parametrize(
    ("framework", "checkpoints", "setting"),
    [
        ("lightning", 0, "val_check_interval"),
        ("transformers", 1, "eval_steps"),
        ("accelerate", 0, "%"),
    ],
)
def test_a_framework_is_profiled_unmodified(tmp_path, framework, checkpoints, setting):
    script = LOOPS.with_name("frameworks") / f"with_{framework}.py"
    run = profile_command(tmp_path, python(script, "--iterations", 10), QUICK)
    report = run.report
    assert (report["iterations"], report["complete"]) == (10, True)
    happened = {name: phase["occurrences"] for name, phase in report["window"]["phases"].items()}
    expected = {"data": 6, "compute": 6, "validation": 3, "checkpoint": checkpoints, "plotting": 0}
    assert happened.items() >= expected.items()
    assert open_run(run.folder).repeats[0].processes[0].facts["framework"] == framework
    fixes = {finding["id"]: finding["fix"] for finding in report["findings"]}
    assert setting in fixes["validate-less"]
