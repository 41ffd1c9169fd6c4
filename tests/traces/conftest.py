import json

import pytest

from trainprof.profiler.traces import read_trace


@pytest.fixture
def read_bytes(tmp_path):
    def read(content):
        path = tmp_path / "trace.json"
        path.write_bytes(content)
        return read_trace(path)

    return read


@pytest.fixture
def make_trace(read_bytes):
    return lambda *events, **keys: read_bytes(json.dumps({"traceEvents": events, **keys}).encode())


@pytest.fixture(scope="session")
def recorded_traces(shared):
    """The traces from real GPUs, by their path among them."""
    folder = shared / "traces"
    return {str(path.relative_to(folder)): read_trace(path) for path in folder.rglob("*.json.gz")}
