"""Each kind of page gives one answer to each question, on a phone too. It reads rendered text."""

import re

import pytest
from fake_rehearsal import rehearse_two_stages

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.launch.importing import find_traces, import_traces
from trainprof.profiler.store.folder import create_run
from trainprof.profiler.store.run import open_run
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.profiler.workflows import analyse_folder
from trainprof.reports.pages import html

from .looking import frame, read_rows

pytestmark = pytest.mark.xdist_group("pages")

TRACES = {
    "ranks": "traces/v100_dlrm_8ranks",
    "workers": "traces/v100_resnet50_workers0.json.gz",
    "nccl": "traces/a100_nccl_rank3.json.gz",
    "bert": "traces/h100_bert_forward.json.gz",
    "ddp": "faults/traces/mi300_ddp.json.gz",
}
RUNS = ["run", "preview", *TRACES]
TIME = re.compile(r"(<?)([\d,.]+) (ms|s|min)(?![a-z])")


def read_ms(text):
    scales = {"ms": 1, "s": 1e3, "min": 6e4}
    return [
        0 if less else float(x.replace(",", "")) * scales[unit]
        for less, x, unit in TIME.findall(text)
    ]


def near(value):
    """Each figure is rounded to about three digits."""
    return pytest.approx(value, rel=0.015, abs=0.1)


@pytest.fixture(scope="module")
def pages(request, tmp_path_factory, real_run):
    made = {}

    def make(kind):
        run = tmp_path_factory.mktemp(kind) / "run"
        if kind == "preview":
            rehearse_two_stages(run).finish()
            return html.render(analyse(open_run(run).repeats[-1]))
        if kind in TRACES:
            create_run(run)
            import_traces(find_traces([request.getfixturevalue("shared") / TRACES[kind]]), run)
            return html.render(analyse_folder(run))
        real = analyse_folder(real_run.folder)
        if kind == "run":
            return html.render(real)
        return html.render_comparison(assemble([real], [request.getfixturevalue("analysis")]))

    return lambda kind: made.get(kind) or made.setdefault(kind, make(kind))


@pytest.mark.parametrize("kind", RUNS)
def test_the_phases_and_their_parts_add_up_to_the_headline(show, pages, kind):
    page = show(pages(kind))
    [whole], phases = read_ms(page.inner_text("h1")), []
    for row in page.locator("table.phases tbody tr:not(.total)").all():
        ms = sum(read_ms(row.locator("td").nth(1).inner_text()))
        if row.get_attribute("class") == "part":
            phases[-1][1].append(ms)
        else:
            phases.append((ms, []))

    assert sum(ms for ms, _ in phases) == near(whole)
    assert read_ms(page.inner_text("table.phases .total"))[0] == whole
    assert sum(read_ms(page.inner_text(".split .legend"))) == near(whole)
    assert [sum(parts) for _, parts in phases if parts] == [
        near(ms) for ms, parts in phases if parts
    ]


@pytest.mark.parametrize("kind", TRACES)
def test_busy_and_idle_add_up_and_no_fix_has_a_what_if_that_loses(show, pages, kind):
    page = show(pages(kind))
    span, busy, idle = read_ms(page.inner_text("#device .facts"))[:3]
    losing = [x for x in read_rows(page, "#device tr") if re.search(r"16 bits.* 0\.\d+x", x)]

    assert busy + idle == near(span)
    assert not (losing and "run in 32 bits" in page.inner_text("#findings"))
    assert "whole trace" in page.inner_text("#device h2")
    assert "record_param_comms" not in page.text_content("main")


def test_each_ranks_columns_add_up_and_agree_with_its_chart(show, pages):
    page = show(pages("ranks"))
    rows = [read_ms(each) for each in read_rows(page, "#rank-table tbody tr")]
    plot = page.locator("#ranks .plot")
    plot.hover(position={"x": plot.bounding_box()["width"] - 4, "y": 100})
    own = [whole - waiting for whole, waiting, *_ in rows]

    assert [sum(rest) for _, *rest in rows] == [near(whole) for whole, *_ in rows]
    assert read_ms(page.inner_text("#tip").partition("communication")[2])[0] == rows[7][1]
    assert f"Rank {own.index(max(own))} is the slowest" in page.inner_text("header")


def test_the_flame_graphs_have_the_times_that_the_text_gives(show, pages):
    page = show(pages("run"))
    [iteration], note = read_ms(page.inner_text("h1")), page.inner_text("#phases .note")

    assert read_ms(frame(page, "all").inner_text()) == [near(10 * iteration)]
    page.select_option(".flame select", "Setup")
    assert read_ms(frame(page, "all").inner_text()) == read_ms(note)[:1]


def test_a_comparisons_flame_graph_has_its_totals_and_every_function_that_moved(show, pages):
    page = show(pages("comparison"))
    totals = read_ms(page.inner_text("header .bars"))
    frame(page, "all").hover()

    assert read_ms(" ".join(page.locator("#tip > * > *").all_inner_texts()))[:2] == [
        near(each) for each in totals
    ]
    moved = page.locator("#function-changes .name code").all_inner_texts()
    assert moved
    for name in moved:
        page.fill(".flame input", name)
        assert "before" in page.inner_text(".flame output"), name


@pytest.mark.parametrize("kind", ["run", "preview", "ranks", "ddp", "comparison"])
def test_on_a_phone_no_table_loses_a_column(show, pages, kind):
    page = show(pages(kind))
    page.set_viewport_size({"width": 390, "height": 800})
    if kind == "run":
        page.click("#function-table .opens.own")
    too_wide = """() => [...document.querySelectorAll("body, .scroll, .source, .pairs")]
        .filter((x) => x.scrollWidth > x.clientWidth + 1).map((x) => x.innerText.slice(0, 60))"""

    assert page.evaluate(too_wide) == []
    assert all(each.is_visible() for each in page.locator(".pairs .number b").all())


def test_a_tap_shows_an_iterations_figures(browser, pages):
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True) as context:
        page = context.new_page()
        page.set_content(pages("run"))
        page.locator("#timeline .plot").first.scroll_into_view_if_needed()
        page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        page.locator("#timeline .plot").first.tap()

        assert page.is_visible("#tip")
        assert page.inner_text("#tip").startswith("Iteration")


def test_after_back_the_menus_name_what_is_shown(show, pages):
    page = show(pages("run"))
    page.select_option(".flame select", "Setup")
    page.goto("data:text/html,elsewhere")
    page.go_back()
    is_setup = page.input_value(".flame select") == "Setup"

    assert ("before the first iteration" in page.inner_text(".flame .focus")) == is_setup


def test_a_sections_link_sets_the_address_and_the_focus(show, pages):
    page = show(pages("run"))
    page.click("nav >> text=Functions")

    assert page.url.endswith("#functions")
    assert page.evaluate("document.activeElement.id") == "functions"


def test_blank_cells_sort_last_either_way(show, pages):
    page = show(pages("ddp"))
    for _ in range(2):
        page.click("#module-table th >> text=Of peak")

        assert read_rows(page, "#module-table tbody tr")[0].count("%") >= 2
