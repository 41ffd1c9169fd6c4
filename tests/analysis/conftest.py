import pytest
from helpers import profile_in_turn

SCENES = (
    *("time_first", "no_loader", "masked", "padded_time_first"),
    *("packed", "categories", "compiled", "swapped"),
)


@pytest.fixture(scope="session")
def traced_runs(tmp_path_factory):
    """One launch of each scene in scripts/batches.py, and of scripts/holding.py."""
    scripts = {name: ("batches.py", name) for name in SCENES} | {"holding": ("holding.py",)}
    return profile_in_turn(tmp_path_factory.mktemp("traced"), scripts, ("--window", "2:6"))
