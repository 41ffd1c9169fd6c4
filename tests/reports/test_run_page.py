"""A run's page, in a real browser."""

import re

import pytest
from click.testing import CliRunner
from helpers import load_report
from msgspec import structs

from trainprof.cli import main
from trainprof.profiler.analysis.samples.lines import Code
from trainprof.profiler.analysis.schema import Experiment, OutOfMemory
from trainprof.reports.pages import html

from .looking import HOSTILE, frame, read_rows, width
from .made_up import FINDINGS, MEMORY, change, make_analysis, make_ranks, record

pytestmark = pytest.mark.xdist_group("pages")


@pytest.fixture(scope="module")
def text(analysis):
    return html.render(analysis)


@pytest.fixture
def page(show, text):
    return show(text)


def list_functions(page):
    return page.locator("#function-table .opens code").all_inner_texts()


def test_the_first_screen_gives_the_answer(page):
    headline = "An iteration takes 50.0 ms: 50% data, 30% validation, 20% compute."
    assert page.inner_text("h1") == headline
    assert "2.10x faster (1.80 to 2.40)" in page.inner_text("header")
    assert page.locator(".gain b").all_inner_texts() == ["1.60x", "1.20x"]
    findings = page.locator("#findings").bounding_box()
    assert findings["y"] + findings["height"] < 720

    whole = page.locator(".bar").bounding_box()["width"]
    for phase, share in {"data": 0.5, "compute": 0.2, "validation": 0.3}.items():
        drawn = page.locator(f".bar .{phase}").evaluate("g => g.getBoundingClientRect().width")
        assert drawn / whole == pytest.approx(share, abs=0.005)

    page.locator("summary").nth(1).click()
    assert page.locator("pre").nth(1).inner_text() == FINDINGS[1].fix


def test_the_timeline_marks_the_window_and_reveals_each_iteration(page):
    plot = page.locator("#timeline .plot")
    box, window = plot.bounding_box(), page.locator(".band.window").bounding_box()
    assert (window["x"] - box["x"]) / box["width"] == pytest.approx(10 / 60, abs=0.002)
    assert window["width"] / box["width"] == pytest.approx(40 / 60, abs=0.002)
    assert page.inner_text(".band.warm-up") == "warm-up"
    assert page.get_attribute("#timeline .validation path", "d").count("M") == 6

    plot.scroll_into_view_if_needed()
    page.evaluate("new Promise(requestAnimationFrame)")  # Scrolling hides the tip.
    plot.hover(position={"x": box["width"] * 19.5 / 60, "y": 100})
    tip = "Iteration 20 185 ms data 25.0 ms compute 10.0 ms validation 150 ms"
    assert read_rows(page, "#tip") == [tip]


def test_the_flame_graph_zooms_searches_and_leads_to_the_source(page):
    assert width(page, "load") == pytest.approx(0.5, abs=0.005)
    frame(page, "load").click()
    assert (width(page, "load"), width(page, "resize")) == pytest.approx((1, 0.8), abs=0.005)
    assert frame(page, "validate").count() == 0
    page.keyboard.press("Escape")
    assert width(page, "validate") == pytest.approx(0.3, abs=0.005)

    page.fill(".flame input", "TRAIN.py")  # Matches lie inside one another.
    assert page.inner_text(".flame output") == "2.00 s, 100% of all"
    page.fill(".flame input", "resize")
    assert page.inner_text(".flame output") == "800 ms, 40% of all"
    assert page.locator(".frame.match").all_inner_texts() == ["resize"]
    page.fill(".flame input", "absent")
    assert page.inner_text(".flame output") == "No match"

    frame(page, "load").click()
    page.click("text=Show its lines")
    assert "def load(path):" in page.inner_text(".source")
    page.click(".reset")
    assert width(page, "load") == pytest.approx(0.5, abs=0.005)


def test_the_flame_graph_shows_workers_together_or_alone_and_the_setup(page):
    page.select_option(".flame select", "Loader workers")
    assert width(page, "decode_1") == pytest.approx(0.5, abs=0.005)
    page.select_option(".flame select", "Data worker 1")
    assert width(page, "decode_1") == pytest.approx(1)
    page.select_option(".flame select", "Setup")
    assert frame(page, "<module>").inner_text() == "train.py"


def test_the_function_table_sorts_filters_and_opens(page):
    assert list_functions(page) == ["resize", "validate", "learn", "load", "main"]
    page.click("#function-table th >> text=Total")
    assert list_functions(page) == ["main", "load", "resize", "validate", "learn"]
    page.click("#function-table th >> text=Total")
    assert list_functions(page)[0] == "learn"
    page.click("#function-table th >> text=Function")
    assert list_functions(page) == ["learn", "load", "main", "resize", "validate"]

    page.click("#function-table .opens >> text=load")
    assert read_rows(page, ".source tr") == [
        "4 def load(path):",
        "200 ms 20% 5 image = read(path)",
        "6",
        "800 ms 80% 7 return image.resize((64, 64))",
    ]
    page.click("#function-table .opens >> text=load")
    page.click("#function-table .opens >> text=resize")
    assert "800 ms 100% train.py:7 return image.resize((64, 64))" in read_rows(page, ".source tr")

    page.check("text=Only my code")
    assert list_functions(page) == ["learn", "load", "main", "validate"]
    page.fill("#function-table input[type=search]", "val")
    assert list_functions(page) == ["validate"]


def test_the_other_sections_give_their_figures(page):
    assert "data 80%" in read_rows(page, "#device tr")
    assert "aten::conv2d compute 3 20.0 ms 20.0 ms 10.0 ms 95%" in read_rows(page, "#operators tr")
    assert "stem Conv2d 1 3.0 ms not measured 100%" in read_rows(page, "#modules tr")
    memory = read_rows(page, "#memory tr")
    assert "process 3.0 GiB 16.0 GiB 8.0 MiB validation, iteration 20" in memory
    assert "optimizer state not measured" in memory
    assert "Clock and stack sampler 40 10.0 ms 1.00x" in read_rows(page, "#instruments tr")
    assert "python train.py --fast" in page.inner_text("#environment")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_both_themes(page, scheme):
    page.emulate_media(color_scheme=scheme)

    def luminance(selector, style):
        colour = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{style}")
        channels = [(int(each) / 255) ** 2.2 for each in re.findall(r"\d+", colour)[:3]]
        return 0.05 + 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2]

    assert (luminance("body", "backgroundColor") < 0.5) == (scheme == "dark")
    pairs = [(each, "body") for each in ("h1", ".note", "summary", ".level")]
    pairs += [(f".frame.top.{phase}",) * 2 for phase in ("data", "compute", "validation")]
    for text, ground in pairs:
        dark, light = sorted([luminance(text, "color"), luminance(ground, "backgroundColor")])
        assert light / dark >= 4.5, text


def test_a_runs_words_stay_text_and_fit_a_narrow_window(show, tmp_path):
    page = show(html.render(make_analysis(tmp_path, text=HOSTILE + "\u202e")))
    page.set_viewport_size({"width": 360, "height": 720})
    page.click("summary")
    page.click("#function-table .opens >> text=load")
    for section in ("#findings", ".graph", ".source", "#operators", "#modules", "#device"):
        assert HOSTILE in page.text_content(section), section
    assert page.locator("img").count() == 0
    assert "\u202e" not in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_works_inside_a_notebooks_frame(show, text):
    inner = show(f"<h1>Notebook</h1>{html.embed(text)}").frame_locator("iframe")
    inner.locator("nav >> text=Flame graph").click()
    frame(inner, "load").click()
    assert width(inner, "load") == pytest.approx(1)


def test_256_ranks_stay_usable(show, analysis):
    page = show(html.render(change(analysis, ranks=make_ranks(analysis.report, 256))))
    assert page.locator("#rank-table tbody tr").count() == 8
    for _ in range(2):
        page.click("#rank-table th >> text=Communication")
    assert page.inner_text("#rank-table td") == "5"
    page.click("text=Show all 256")
    assert page.locator("#rank-table tbody tr").count() == 256


def test_without_source_a_function_still_has_its_line_times(show, tmp_path):
    analysis = make_analysis(tmp_path)
    vars(analysis.measured)["code"] = Code(analysis.measured.process, {})
    page = show(html.render(analysis))
    page.click("#function-table .opens >> text=load")
    assert read_rows(page, ".source tr") == ["200 ms 20% 5", "800 ms 80% 7"]


def test_a_run_with_no_iteration_says_why(show, tmp_path):
    failure = OutOfMemory("device", "compute", None, 1, None, None, None, "It ran out in forward.")
    analysis = record(tmp_path / "run", iterations=0, exit_code=1)
    page = show(
        html.render(change(analysis, memory=structs.replace(MEMORY, out_of_memory=failure)))
    )
    assert page.inner_text(".lead") == failure.message
    assert "failed (exit code 1)" in page.inner_text(".notice")
    assert page.locator("h2").all_inner_texts() == ["Memory", "Instruments", "Environment"]


def test_an_estimate_is_labelled_as_one(show, analysis):
    window = structs.replace(analysis.report.window, iterations=0, start=0, stop=0)
    page = show(html.render(change(analysis, origin="attach", iterations=0, window=window)))
    assert page.inner_text("h1").startswith("An estimate from stacks alone: 50% data")
    assert "data 1.00 s 50%" in read_rows(page, "#phases tr")[1]


def test_an_imported_gpu_trace_has_its_device_and_kernels(show, shared, tmp_path):
    trace = shared / "traces" / "mi250_toy.json.gz"
    result = CliRunner().invoke(main, ["import", str(trace), "-o", str(tmp_path / "run")])
    assert result.exit_code == 0, result.output
    page = show((tmp_path / "run" / "report.html").read_text("utf-8"))
    assert "imported trace" in page.inner_text(".masthead")
    assert re.search(r"was busy for <?\d+% of the trace", page.inner_text("#device"))
    assert page.locator("#kernel-table tbody tr").count() > 3


def test_a_real_runs_page_agrees_with_its_report_and_its_script(show, real_run):
    path = real_run.folder / "report.html"
    assert path.stat().st_size < 2_000_000
    page = show(path.read_text("utf-8"))
    share = load_report(real_run.folder)["window"]["phases"]["other"]["share"]
    assert width(page, "other") == pytest.approx(share, abs=0.01)

    frame(page, "keep_books").click()
    page.click("text=Show its lines")
    assert page.inner_text(".source .hot").strip().endswith("toy.spin(0.08)")
    assert "aten::" in page.inner_text("#operator-table")


def test_a_finding_shows_its_patch_and_its_command(show, analysis):
    finding = structs.replace(FINDINGS[2], patch=f"-old\n+{HOSTILE}\n", command=["python", "a b"])
    experiments = [Experiment("compile", "torch.compile", True)]
    page = show(html.render(change(analysis, findings=[finding], experiments=experiments)))
    page.locator("#findings summary").click()
    assert read_rows(page, "#findings pre")[1:] == [f"-old +{HOSTILE}", "python 'a b'"]
    assert page.inner_text("#experiments pre").startswith("trainprof tune --also all -- python")
