"""A comparison's page, in a real browser."""

import pytest
from msgspec import structs

from trainprof.profiler.analysis.schema import Efficiency, ModuleTime
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.reports.pages import html

from .looking import HOSTILE, frame, read_rows, width
from .made_up import change, make_analysis, record

pytestmark = pytest.mark.xdist_group("pages")


def give_keys(analysis):
    return [structs.replace(each, key=each.id) for each in analysis.report.findings]


def render(*sides):
    # The made-up device has no trace behind it, from which to check a prediction.
    before, after = (change(each, device=None, findings=give_keys(each)) for each in sides)
    return html.render_comparison(assemble([before] * 2, [after] * 2))


@pytest.fixture(scope="module")
def faster(tmp_path_factory):
    """Data falls from 25 ms to 5, and so an iteration from 50 to 30."""
    return make_analysis(tmp_path_factory.mktemp("faster"), resizes=False)


@pytest.fixture
def page(show, analysis, faster):
    return show(render(analysis, faster))


def measure(page, selector):
    return page.locator(selector).evaluate("path => path.getBBox().width")


def test_it_gives_the_verdict_the_findings_and_bars_to_one_scale(page):
    assert page.inner_text("h1").startswith("Faster: 1.67x")
    assert read_rows(page, "#findings tbody tr")[0].startswith("Resolved Every photo is resized")
    assert page.locator(".bars b").all_inner_texts() == ["50.0 ms", "30.0 ms"]
    before, after = (measure(page, f".lanes .{side}.data") for side in ("before", "after"))
    assert after / before == pytest.approx(0.2, abs=0.005)
    assert measure(page, ".lanes .after.compute") / before == pytest.approx(0.4, abs=0.005)
    assert read_rows(page, "#function-changes tbody tr")[0].startswith("resize")


def test_it_shows_the_parts_of_compute_the_layers_and_the_rates(show, analysis):
    def make(stem_seconds):
        layers = [
            ModuleTime(name, "Conv2d", None, 1, seconds, seconds, 2 * seconds, 0.5, 2)
            for name, seconds in ((HOSTILE, stem_seconds), ("head", 0.001))
        ]
        return change(analysis, modules=layers, efficiency=Efficiency(1e9, 2e9, 8e9))

    page = show(render(make(0.003), make(0.001)))
    assert read_rows(page, "#compute-parts tbody tr")[0].startswith("forward")
    assert HOSTILE in page.text_content("#layer-changes")
    assert "25% to 25% of the peak" in page.inner_text("#rates")
    assert "rate of compute 2 GFLOP/s 2 GFLOP/s" in read_rows(page, ".sides tr")


def test_the_differential_flame_graph_shows_what_went_away(page):
    gone = frame(page, "resize")
    assert " ".join(gone.inner_text().split()) == "resize \N{MINUS SIGN}20.0 ms"
    assert width(page, "resize") == pytest.approx(0.4, abs=0.005)
    tints = [
        frame(page, name).evaluate("e => e.style.getPropertyValue('--tint')")
        for name in ("resize", "validate")
    ]
    assert tints == ["60%", "0%"]

    gone.click()
    assert "before 20.0 ms, after 0 ms" in page.inner_text(".focus")
    page.select_option(".flame select", "after")
    assert gone.count() == 0
    assert width(page, "validate") == pytest.approx(0.5, abs=0.005)


def test_a_slowdown_opens_on_the_run_that_has_the_new_code(show, analysis, faster):
    page = show(render(faster, analysis))
    assert page.inner_text("h1").startswith("Slower")
    assert "greater" in frame(page, "resize").get_attribute("class")


def test_a_side_without_stacks_leaves_the_flame_graph_out(show, analysis, tmp_path):
    page = show(render(analysis, record(tmp_path / "run")))
    assert "Phases" in page.inner_text("nav")
    assert page.locator(".flame").count() == 0


def test_the_runs_words_stay_text_and_fit_a_narrow_window(show, faster, tmp_path):
    page = show(render(make_analysis(tmp_path, text=HOSTILE), faster))
    page.set_viewport_size({"width": 360, "height": 720})
    for section in ("#findings", ".graph", "#function-changes"):
        assert HOSTILE in page.text_content(section), section
    assert page.locator("#differences mark").last.inner_text() == "--fast"
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
