"""Throughput, FLOPs and their owners, in real runs of small models."""

import json
import re
import shutil

import pytest
from helpers import SCRIPTS

from trainprof.profiler.analysis.workload import list_padded_batches
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports.pages import html

pytestmark = pytest.mark.xdist_group("traced_runs")

# The samples and the real tokens of an iteration.
BATCHES = {
    "time_first": (20, 700),
    "no_loader": (6, 384),
    "masked": (4, 24),
    "padded_time_first": (4, 24),
    "packed": (4, 24),
    "categories": (32, None),
    "compiled": (6, 384),
    "swapped": (4, 64),
}
# Each product is done once forward and twice backward.
HEAD_FLOPS = 3 * 2 * 384 * 32 * 50
ATTENTION_FLOPS = 3 * 2 * (2 * 6 * 64 * 64 * 32)


@pytest.fixture(scope="module")
def analyses(traced_runs):
    return {name: analyse_folder(traced_runs[name].folder) for name in BATCHES}


def find_line(mark):
    lines = (SCRIPTS / "batches.py").read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"# <- {mark}"))


@pytest.mark.parametrize("name", BATCHES)
def test_throughput_counts_samples_and_real_tokens(analyses, name):
    window, throughput = analyses[name].report.window, analyses[name].report.throughput
    rates = throughput.samples_per_second, throughput.tokens_per_second
    counts = [rate and rate * window.seconds / window.iterations for rate in rates]
    assert counts == pytest.approx(BATCHES[name])


@pytest.mark.parametrize(("name", "width"), [("masked", 16), ("padded_time_first", 9)])
def test_the_real_lengths_of_padded_rows_are_noted(analyses, name, width):
    batches = list_padded_batches(analyses[name].measured)
    assert len(batches) >= 5
    assert all(batch == (width, [3, 5, 7, 9]) for batch in batches)


@pytest.mark.parametrize("name", ["no_loader", "compiled"])
def test_an_iteration_has_the_flops_of_its_products(analyses, name):
    report = analyses[name].report
    efficiency, compute = report.efficiency, report.window.phases["compute"]
    assert efficiency.flops_per_iteration == HEAD_FLOPS + ATTENTION_FLOPS
    assert efficiency.flops_per_second * compute.seconds == pytest.approx(
        report.window.iterations * (HEAD_FLOPS + ATTENTION_FLOPS)
    )
    assert 0 < efficiency.flops_per_second < efficiency.peak_flops_per_second
    assert sum(module.flops for module in report.modules) == HEAD_FLOPS + ATTENTION_FLOPS


def test_a_layer_has_its_flops_its_line_and_its_operators(analyses):
    modules = {module.name: module for module in analyses["no_loader"].report.modules}
    head, model = modules["head"], modules["Mixer"]
    assert (head.flops, model.flops) == (HEAD_FLOPS, ATTENTION_FLOPS)
    assert model.total_flops == HEAD_FLOPS + ATTENTION_FLOPS
    assert head.line.endswith(f"batches.py:{find_line('head')}")
    assert any("384x" in each.shapes for each in head.main_operators)
    assert head.share_of_peak > 0
    assert modules["embed"].share_of_peak is None


def test_a_line_has_its_forward_and_its_backward(analyses):
    compute, file = analyses["no_loader"].compute, str(SCRIPTS / "batches.py")
    attention, head = (compute.of_line((file, find_line(x), "")) for x in ("attention", "head"))
    assert (attention.flops, head.flops) == pytest.approx((ATTENTION_FLOPS, HEAD_FLOPS))
    assert attention.calls == 1
    assert sum(usage.share for usage in compute.lines.values()) == pytest.approx(1, abs=0.01)


def test_dropout_inside_attention_is_laid_to_attention(analyses):
    report = analyses["no_loader"].report
    assert "aten::bernoulli_" in {operator.name for operator in report.operators}
    shares = report.verdict.compute_operators
    assert "attention" in shares
    assert not [name for name in shares if re.search("dropout|bernoulli|softmax", name)]
    assert shares["other operators"] < 0.05


def test_the_page_draws_the_model_and_its_roofline(analyses):
    page = html.render(analyses["no_loader"])
    assert re.search(r"It trains on [\d,.]+ samples and [\d,.]+ tokens a second", page)
    assert "of this machine&#39;s fp32 peak on 1 thread" in page
    assert re.search(r'id="module-tree".*<code>Mixer</code>.*<code>head</code>', page, re.S)
    assert page.count('class="point compute"') == len(analyses["no_loader"].details.roofline.points)


def test_without_a_peak_the_flops_remain(traced_runs, tmp_path):
    folder = shutil.copytree(traced_runs["masked"].folder, tmp_path / "run")
    [stored] = folder.glob("launches/*/rates.json")
    stored.write_text(json.dumps({"peak": "damaged"}))
    report = analyse_folder(folder).report
    assert report.efficiency.flops_per_iteration > 0
    assert report.efficiency.peak_flops_per_second is None
    assert {module.share_of_peak for module in report.modules} == {None}
