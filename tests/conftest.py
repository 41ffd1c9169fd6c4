from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of workloads, photos and traces that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the workloads, photos and traces in ../shared")
    return folder
