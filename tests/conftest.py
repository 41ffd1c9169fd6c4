import os
from pathlib import Path

import pytest
from fake_trainer import FakeTrainer, start_launch
from guarding import Guarded
from hypothesis import HealthCheck, settings

# Tests run side by side, and OpenMP's threads spin when they outnumber the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("startup"))
# The machine's peak takes seconds to measure, so one measurement serves every later session.
os.environ["TRAINPROF_CACHE"] = str(Path(__file__).resolve().parents[1] / "build" / "test-cache")
# The hidden words of commands are kept here, and not in the home folder.
os.environ["XDG_STATE_HOME"] = os.environ["TRAINPROF_CACHE"]

# A property's verdict must depend neither on luck nor on how busy the machine is.
settings.register_profile(
    "seeded",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on the tests' names, and bytes such as gzip's hold the time of day."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared():
    """The folder of workloads, photos and traces that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the workloads, photos and traces in ../shared")
    return folder


@pytest.fixture
def t(tmp_path):
    """A trainer on a fake clock, whose window is 2:8."""
    return FakeTrainer(start_launch(tmp_path / "run"))


@pytest.fixture
def guarded(tmp_path):
    project = tmp_path / "project"
    (project / "checkpoints").mkdir(parents=True)
    (project / "checkpoints" / "last.pt").write_text("a week of training")
    (project / "log.txt").write_text("old line\n")
    return Guarded(project, tmp_path / "output")


@pytest.fixture(params=["supervisor", "fallback"])
def either_guard(guarded, request):
    guarded.is_supervised = request.param == "supervisor"
    return guarded
