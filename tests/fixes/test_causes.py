"""Causes that real scripts have: each is found, and its patch or its snippet is run."""

from collections import OrderedDict
from types import SimpleNamespace

import pytest
import torch
from changes.projects import apply, make_project
from fixes.patching import proves
from msgspec.structs import replace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trainprof.profiler.analysis.resource_use import Load, ResourceLog
from trainprof.profiler.changes.project import Frame
from trainprof.profiler.fixes.common.case import Case
from trainprof.profiler.fixes.compute import slow_operator
from trainprof.profiler.fixes.loading import row_by_row
from trainprof.profiler.store.rates import Retimed
from trainprof.profiler.store.resource_log import Reading

pytestmark = pytest.mark.xdist_group("patched")
MIB = 2**20


def find_all(workshop, command, **options):
    return {x.finding.key: x.change for x in workshop.review(command.split(), **options).found}


def paste(advice, **names):
    """Run a finding's snippet among these names, and return them all."""
    names["torch"] = torch
    exec(advice.snippet, names)
    return names


@proves("padding", "padded_text.py", "stored")
def test_samples_that_are_stored_padded_are_trimmed_as_they_are_collated(patched):
    assert patched.calls["default_collate"] == 18
    assert (patched.before["widest"], patched.after["widest"]) == (192, 24)
    assert patched.after["loss"] == pytest.approx(patched.before["loss"], rel=1e-4)


@proves("padding", "padded_text.py", "collate")
def test_a_tokenizer_that_collates_pads_to_the_longest(patched):
    assert patched.changed_lines[1:] == [
        '+return tokenizer(texts, padding="longest", max_length=WIDTH)'
    ]
    assert (patched.before["widest"], patched.after["widest"]) == (192, 24)
    assert patched.after["loss"] == pytest.approx(patched.before["loss"], rel=1e-4)


def test_the_pasted_sampler_batches_each_sample_once_with_its_like(workshop):
    advice = find_all(workshop, "padded_text.py mixed")["padding:grouping"]
    lengths = [3, 100] * 7 + [3]
    sampler = paste(advice)["SimilarLengths"](lengths, 4)
    batches = [each.tolist() for each in DataLoader(range(15), batch_sampler=sampler)]

    assert len(batches) == len(sampler) == 4
    assert sorted(index for each in batches for index in each) == list(range(15))
    assert all(len({lengths[index] for index in each}) == 1 for each in batches)


def test_the_pasted_collate_pads_tokens_with_no_mask_to_the_longest(workshop, monkeypatch):
    read = Case.fact
    monkeypatch.setattr(Case, "fact", lambda *given: None if given[1] == "text" else read(*given))
    advice = find_all(workshop, "padded_text.py stored")["padding"]
    samples = [(torch.tensor([5]), 0), (torch.tensor([6, 7]), 1)]
    tokens, labels = paste(advice)["collate"](samples)

    assert (tokens.tolist(), labels.tolist()) == ([[5, 0], [6, 7]], [0, 1])


@proves("slow-optimizer", "big_update.py", "layers", "adam")
def test_adam_is_fused(patched):
    assert (patched.before["fused"], patched.after["fused"]) == (None, True)
    assert patched.after["loss"] == pytest.approx(patched.before["loss"], rel=1e-3)


def test_the_pasted_optimizers_update_the_used_rows_and_the_dense_weights(workshop):
    advice = find_all(workshop, "big_update.py table adam", trace=True)["slow-optimizer:table"]
    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 1))
    table, bias = model[0].weight.clone(), model[1].bias.clone()
    optimizers = paste(advice, model=model)["optimizers"]
    model(torch.tensor([3])).sum().backward()
    for optimizer in optimizers:
        optimizer.step()

    assert not advice.edit
    assert (model[0].weight != table).any(1).tolist() == [False, False, False, True, False]
    assert model[1].bias != bias


def make_up_usage(monkeypatch, **rises):
    """How much each of the launcher's totals rose over the window."""
    monkeypatch.setattr(ResourceLog, "rise", lambda _, field, *__: rises.get(field))
    monkeypatch.setattr(ResourceLog, "rate", lambda *_: None)
    monkeypatch.setattr(Case, "load", Load(trainer=1, workers=0, workers_queued=0, idle=1))


@pytest.fixture
def faulting(monkeypatch):
    make_up_usage(monkeypatch, page_faults=200_000, system_seconds=0.4, cpu_seconds=1)


@proves("allocator", "big_update.py", "layers", "adam")
def test_the_allocator_keeps_its_memory(faulting, patched):
    assert "MALLOC_MMAP_MAX_=0" in patched.command
    assert "40% of the CPU time" in patched.finding.evidence
    assert patched.after["faults"] < patched.before["faults"] / 4
    assert patched.after["loss"] == patched.before["loss"]


@pytest.mark.parametrize(
    "rises",
    [{"page_faults": 200_000, "peak_bytes": 800 * MIB}, {"page_faults": 100}],
    ids=["memory that is new", "a kernel that does other work"],
)
def test_the_allocator_is_not_blamed_for(workshop, monkeypatch, rises):
    make_up_usage(monkeypatch, system_seconds=0.4, cpu_seconds=1, **rises)

    assert "allocator" not in find_all(workshop, "big_update.py layers adam")


def test_the_allocator_is_not_blamed_for_faults_that_have_ended(workshop, monkeypatch, faulting):
    monkeypatch.setattr(ResourceLog, "rate", lambda *_: 10.0)

    assert "allocator" not in find_all(workshop, "big_update.py layers adam")


@pytest.fixture
def slow_layout(monkeypatch):
    seconds = {"same": 1.0, "channels-last": 0.1}
    call = Retimed(name="aten::max_pool2d", shapes="4x32x20x20", seconds=seconds)
    monkeypatch.setattr(slow_operator, "read_rates", lambda _: SimpleNamespace(retimed=[call]))


@proves("slow-operator", "pooling.py", trace=True)
def test_a_slow_pooling_gets_channels_last(slow_layout, patched):
    assert (patched.before["channels_last"], patched.after["channels_last"]) == (False, True)
    assert patched.after["loss"] == pytest.approx(patched.before["loss"], rel=1e-3)


@proves("frozen-forward", "frozen_features.py", trace=True)
def test_a_frozen_network_runs_for_one_epoch(patched):
    assert (patched.before["passes"], patched.after["passes"]) == (24, 4)
    assert patched.after["loss"] == pytest.approx(patched.before["loss"], rel=1e-5)


def test_the_pasted_lines_split_a_model_ahead_of_its_head(workshop):
    advice = find_all(workshop, "frozen_features.py stages", trace=True)["frozen-forward"]
    stages = OrderedDict(stem=nn.Linear(8, 8), backbone=nn.Linear(8, 8), head=nn.Linear(8, 1))
    model, inputs = nn.Sequential(stages), torch.randn(4, 8)

    assert not advice.edit
    assert paste(advice, model=model, inputs=inputs)["outputs"].allclose(model(inputs))


@pytest.mark.parametrize("variant", ["noisy", "teacher"])
def test_outputs_that_do_not_repeat_are_not_remembered(workshop, variant):
    assert "frozen-forward" not in find_all(workshop, f"frozen_features.py {variant}", trace=True)


@proves("row-by-row", "table_rows.py")
def test_a_batch_is_indexed_at_once_and_stays_the_same(workshop, patched):
    assert (patched.before["fetches"], patched.after["fetches"]) == (4 * 4000, 4 * 4)
    assert "row-by-row" not in find_all(workshop, str(patched.folder / "table_rows.py"))
    assert patched.after["loss"] == patched.before["loss"]


@pytest.mark.parametrize(
    ("shuffle", "order"),
    [(True, "RandomSampler(rows, generator=g)"), (False, "SequentialSampler(rows)")],
)
def test_only_a_sampler_that_shuffles_is_given_the_loaders_generator(tmp_path, shuffle, order):
    project, file = make_project(tmp_path, f"DataLoader(rows, 64, {shuffle}, generator=g)\n")
    case = SimpleNamespace(project=project, framework=None)
    edit = row_by_row._use_batch_sampler(case, SimpleNamespace(built=(file.path, 1, "<module>")))

    assert f"BatchSampler({order}, 64, drop_last=False)" in apply(edit, file)


@pytest.mark.parametrize("kind", ["lists", "store", "scaled", "joined"])
def test_only_plain_arrays_in_memory_are_indexed_by_a_batch(workshop, kind):
    assert "row-by-row" not in find_all(workshop, f"table_rows.py {kind}")


def test_the_pasted_iterator_gives_every_batch(workshop):
    advice = find_all(workshop, "restarts.py")["loader-restart"]
    names = paste(advice, loader=[0, 1, 2])

    assert not advice.edit
    assert [names["batch"], *(next(names["batches"]) for _ in range(3))] == [0, 1, 2, 0]


def test_stopping_the_workers_counts_as_data(workshop):
    review = workshop.review(["restarts.py"])
    window = review.case.report.window

    assert window.phases["data"].seconds >= 0.05 * window.iterations  # The worker sleeps so long.
    assert "close" in {site.kind for site in review.case.sites.values()}
    assert "persistent-workers" not in [each.fix.id for each in review.found]


def make_up_workers_memory(monkeypatch, *sizes):
    blank = Reading(0, 0, MIB, MIB, 0, None, 0, None, 0, None)
    rows = [replace(blank, time_ns=at, workers_bytes=size) for at, size in enumerate(sizes)]
    monkeypatch.setattr(Case, "usage", ResourceLog(rows))


@pytest.fixture
def copying(monkeypatch):
    make_up_workers_memory(monkeypatch, 10 * MIB, 90 * MIB)


def test_the_pasted_list_packs_records_and_reads_them_the_same(workshop, copying):
    advice = find_all(workshop, "many_records.py")["worker-memory"]
    boxes = paste(advice, self=SimpleNamespace(records=[{"size": 1}, {"size": 2}]))["self"]

    assert "Boxes.records holds 20,000" in advice.evidence
    assert type(boxes.records).__name__ == "PackedList"
    assert list(boxes.records) == [{"size": 1}, {"size": 2}]


def test_workers_whose_memory_stays_level_are_left_alone(workshop, monkeypatch):
    make_up_workers_memory(monkeypatch, 90 * MIB, 91 * MIB)

    assert "worker-memory" not in find_all(workshop, "many_records.py")


@proves("slows-down", "piling_hooks.py")
def test_hooks_stop_piling_up(patched):
    assert patched.finding.params == {"phase": "compute", "part": "forward"}
    assert (patched.before["runs"], patched.after["runs"]) == (sum(range(49)), 48)
    assert patched.after["loss"] == patched.before["loss"]


def test_hooks_and_torchs_warnings_are_noted_with_their_lines(workshop):
    case = workshop.review(["piling_hooks.py"]).case
    hooks = case.all_facts("hooks", tuple[int, int, Frame])
    ((warned, text),) = case.all_facts("torch_warning", tuple[Frame, str])

    assert [count for _, count, _ in hooks][:3] == [8, 10, 12]
    assert "register_forward_hook" in case.measured.code.source(hooks[-1][2])
    assert "torch.tensor(" in case.measured.code.source(warned)
    assert text.startswith("Creating a tensor from a list of numpy")


def test_the_pasted_running_score_is_the_share_that_is_right(workshop):
    advice = find_all(workshop, "scores.py")["validate-less:training-data"]
    outputs, targets = torch.eye(4), torch.tensor([0, 1, 2, 0])
    loader = DataLoader(TensorDataset(outputs, targets), 4)

    assert paste(advice, outputs=outputs, targets=targets, loader=loader)["score"] == 0.75


def test_a_data_set_that_two_samplers_split_is_not_the_training_data(workshop):
    found = find_all(workshop, "scores.py split")

    assert "validate-less" in found
    assert "validate-less:training-data" not in found


def test_the_preparation_of_a_log_is_not_reported_again_as_a_hot_line(workshop):
    found = find_all(workshop, "prepared_logs.py")
    places = [advice.place for key, advice in found.items() if key.startswith("hot-line")]

    assert found["log-less"].place not in places


@proves("log-less", "prepared_logs.py")
def test_preparing_a_log_is_made_rarer_with_it(patched):
    assert patched.finding.evidence.startswith("Preparing what is logged")
    assert patched.calls["summarise"] == patched.calls["info"] < 15
    assert patched.after == patched.before


@pytest.mark.parametrize(
    ("loop", "function"),
    [
        ("ahead", "get_batch"),
        ("method", "Shards.next_batch"),
        ("inline", "get_batch"),
        ("two", None),
        ("generated", None),
        ("scored", None),
    ],
)
def test_a_loading_function_is_timed_only_where_it_is_plain(workshop, loop, function):
    case = workshop.review(["hand_loading.py", loop]).case
    window, warnings = case.report.window, {x.id: x.message for x in case.report.warnings}

    timed = [each.name for each in case.sites.values() if each.kind == "assigned"]
    assert timed == [function] * bool(function)
    if function:
        assert window.phases["data"].seconds >= 0.02 * window.iterations
        assert "no-loader" not in warnings
    else:
        assert window.phases["data"].seconds is None


def test_the_slower_of_two_loading_functions_is_offered_as_an_option(workshop):
    report = workshop.review(["hand_loading.py", "two"]).case.report
    (message,) = [each.message for each in report.warnings if each.id == "no-loader"]

    assert "--phase data=get_batch" in message
    assert report.whole_run.phases["data"].share is None
