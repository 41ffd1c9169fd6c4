"""What moved inside compute, and the rates."""

import io
from dataclasses import replace

import pytest
from comparison.builders import list_warnings, record
from msgspec import structs

from trainprof.profiler.analysis.schema import Efficiency, ModuleTime, Throughput
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports.comparison_text import print_comparison
from trainprof.reports.markdown import render_comparison


def analyse(folder, report, **settings):
    analysis = analyse_folder(record(folder, **settings))
    return replace(analysis, report=structs.replace(analysis.report, **report))


def list_layers(**traced_ms):
    """Each has the milliseconds of its forward and of its backward pass."""
    return [
        ModuleTime(name, "Linear", None, 1, forward / 1e3, backward / 1e3, 0, 0, 1)
        for name, (forward, backward) in traced_ms.items()
    ]


def write_out(comparison):
    print_comparison(comparison, stream := io.StringIO())
    return " ".join(stream.getvalue().split())


def test_the_part_that_moved_is_named(compare_made):
    comparison = compare_made({"compute": 75, "backward": 0.8}, {})
    parts = comparison.compute_parts
    assert [(name, part.verdict) for name, part in parts.items()] == [
        ("forward", "same"),
        ("backward", "faster"),
    ]
    assert (parts["backward"].before_ms, parts["backward"].after_ms) == pytest.approx((60, 15))
    assert "saving is in compute (backward)" in write_out(comparison)
    assert "| &emsp;backward | 60.0 | 15.0 |" in render_comparison(comparison)


def test_a_part_that_one_side_did_not_show_gets_no_verdict(compare_made):
    part = compare_made({}, {"backward": 0}).compute_parts["backward"]
    assert (part.after_ms, part.verdict) == (None, None)


def test_layers_share_the_time_that_the_clock_gave_the_passes(tmp_path):
    # Tracing doubled the times before, and tripled them after.
    before = analyse(tmp_path / "a", {"modules": list_layers(a=(30, 40), b=(20, 10))}, compute=50)
    after = analyse(tmp_path / "b", {"modules": list_layers(a=(15, 30), b=(30, 15))})
    comparison = assemble([before], [after]).comparison
    [moved] = comparison.layers
    assert (moved.name, moved.before_ms, moved.after_ms) == ("a", *map(pytest.approx, (35, 15)))
    assert "a (Linear) 35.0 15.0 -20.0" in write_out(comparison)

    compiled = analyse(tmp_path / "c", {"modules": list_layers(whole=(15, 15))})
    assert assemble([before], [compiled]).comparison.layers is None


def test_rates_are_shown_for_the_side_that_has_them(tmp_path):
    rates = {"throughput": Throughput(100, 3000), "efficiency": Efficiency(6e8, 2e10, 8e10)}
    older = analyse(tmp_path / "a", dict.fromkeys(rates))
    comparison = assemble([older], [analyse(tmp_path / "b", rates)]).comparison
    assert (comparison.before.tokens_per_second, comparison.before.share_of_peak) == (None, None)
    assert comparison.after.tokens_per_second == pytest.approx(16 * 30 / 0.05)
    for row in ("9,600.0", "600 MFLOP", "20 GFLOP/s", "25%"):
        assert f"not measured {row}" in write_out(comparison)
        assert f"| not measured | {row} |" in render_comparison(comparison)


@pytest.mark.parametrize(
    ("tokens", "differences", "is_warned"),
    [
        pytest.param(31, ["padded size"], False, id="less padding"),
        pytest.param(16, ["padded size", "tokens a sample"], True, id="cut texts"),
        pytest.param(None, ["input size"], True, id="not counted"),
    ],
)
def test_less_padding_is_the_same_work(tmp_path, tokens, differences, is_warned):
    before = [analyse(tmp_path / "a", {"throughput": Throughput(1, 30)}, size=256)]
    after = [
        analyse(tmp_path / str(size), {"throughput": Throughput(1, tokens)}, size=size)
        for size in (32, 40)
    ]
    comparison = assemble(before, after).comparison
    assert [each.name for each in comparison.differences] == differences
    assert ("different-work" in list_warnings(comparison)) == is_warned
    assert ("mixed-runs" in list_warnings(comparison)) == (tokens is None)
