"""Traces that the installed torch records on the CPU."""

import itertools

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trainprof.profiler.traces import read_trace, split_steps, tabulate_operators


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Two epochs of three batches, each followed by validation, with no ProfilerStep."""
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(24, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = TensorDataset(torch.randn(12, 2, 8), torch.randint(3, (12,)))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(2):
            for inputs, targets in DataLoader(data, batch_size=4):
                nn.functional.cross_entropy(model(inputs), targets).backward()
                optimizer.step()
                optimizer.zero_grad()
            for inputs, _ in DataLoader(data, batch_size=12):
                model(inputs).sum().item()
    path = tmp_path_factory.mktemp("recording") / "trace.json"
    profile.export_chrome_trace(str(path))
    return read_trace(path), profile.key_averages()


def test_the_operator_table_is_torchs_own(recording):
    trace, averages = recording
    expected = {row.key: row for row in averages if not row.key.startswith(("Optim", "enumerate"))}
    rows = tabulate_operators(trace)
    assert {row.name for row in rows} == set(expected)
    for row in rows:
        theirs = expected[row.name]
        assert (row.calls, row.self_seconds * 1e6, row.total_seconds * 1e6) == pytest.approx(
            (theirs.count, theirs.self_cpu_time_total, theirs.cpu_time_total), abs=0.01
        ), row.name


def test_steps_and_phases_are_inferred(recording):
    timeline = split_steps(recording[0])
    assert timeline.source == "Optimizer.step"
    found = []
    for step in timeline.steps:
        labels = [s.part if s.phase == "compute" else s.phase for s in step.spans]
        found.append([key for key, _ in itertools.groupby(filter(None, labels)) if key != "other"])
    training = ["data", "forward", "backward", "optimizer", "optimizer"]
    # The fetch that finds the training loader empty comes before validation.
    assert found == [training, training, [*training, "data", "validation"]] * 2
