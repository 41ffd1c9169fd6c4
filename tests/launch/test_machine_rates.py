"""The peak is measured by the user's Python, and remembered. A shell script stands for that."""

import json

import pytest
from fake_trainer import start_launch

from trainprof.profiler.launch.resources.machine_rates import store_rates
from trainprof.profiler.store.folder import write_notes
from trainprof.profiler.store.rates import read_rates
from trainprof.profiler.store.records import Fact, ProcessNote


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Ends a run after which the speed test would give this answer. Returns the stored peak."""
    monkeypatch.setenv("TRAINPROF_CACHE", str(tmp_path / "cache"))
    python = tmp_path / "python"

    def measure(rate, cores=1.0, device="cpu"):
        peak = {"threads": 1, "flops_per_second": {"fp32": rate}, "bytes_per_second": 1}
        answer = json.dumps({"peak": peak, "cores": cores})
        python.write_text(f"#!/bin/sh\necho '{answer}'\n" if rate else "#!/bin/sh\nexit 1\n")
        python.chmod(0o755)
        launch = start_launch(tmp_path / f"run-{rate}")
        facts = {
            "interpreter": {"executable": str(python), "paths": [], "threads": 1},
            "devices": [device],
        }
        write_notes(launch / "1.notes", [ProcessNote(1), *(Fact(*x) for x in facts.items())])
        (launch / "1.operators.json").touch()
        store_rates(launch)
        rates = read_rates(launch)
        return rates and rates.peak.flops_per_second["fp32"]

    return measure


def test_a_calm_measurement_is_made_once(measure):
    assert [measure(100), measure(200)] == [100, 100]


def test_on_a_busy_machine_the_best_of_a_few_is_kept(measure):
    assert [measure(rate, cores=0.5) for rate in (50, 80, 60, 70, 99)] == [50, 80, 80, 80, 80]


def test_a_failed_measurement_and_a_gpu_store_no_peak(measure):
    assert [measure(0), measure(100, device="cuda:0")] == [None, None]
