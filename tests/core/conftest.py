import pytest
from fake_trainer import FakeTrainer, start_launch


@pytest.fixture
def t(tmp_path):
    """A trainer on a fake clock, whose window is 2:8."""
    return FakeTrainer(start_launch(tmp_path / "run"))
