"""A preview's summary and page describe the job, and not its miniature."""

import io

import pytest
from fake_rehearsal import rehearse_two_stages
from msgspec import structs

from trainprof.profiler.analysis.assemble import analyse
from trainprof.profiler.analysis.schema import LateFailure, Rehearsal
from trainprof.profiler.store.run import open_run
from trainprof.reports import terminal
from trainprof.reports.pages import html

from .made_up import change

FAILURE = LateFailure("train.py:88", "KeyError: <b>best</b>", 10, 33.0)


@pytest.fixture(scope="module")
def preview(tmp_path_factory):
    run = tmp_path_factory.mktemp("preview") / "run"
    rehearse_two_stages(run).finish()
    return analyse(open_run(run).repeats[-1])


def summarise(analysis, folder):
    stream = io.StringIO()
    terminal.print_summary(analysis.report, folder, stream)
    return " ".join(stream.getvalue().replace("│", "").split())


def test_the_headline_and_the_count_are_the_jobs(preview, tmp_path):
    text = summarise(preview, tmp_path)
    assert text.startswith("Over the job, an iteration takes 32.0 ms: 6")
    assert "2,000 iterations, after 1.00 s of setup. The preview ran 80 of them." in text


def test_a_late_failure_comes_first_and_once(preview, tmp_path, show):
    failing = change(preview, rehearsal=Rehearsal(False, [], FAILURE))
    sentence = "Your job will fail in epoch 10, after about 33 s, at train.py:88"
    text = summarise(failing, tmp_path)
    assert text.count(sentence) == 1
    assert text.index(sentence) < text.index("an iteration takes")
    page = show(html.render(failing))
    assert page.locator("h1").all_inner_texts() == [f"{sentence}."]
    assert page.locator(".failure pre").inner_text() == FAILURE.message
    bar, mark = (page.locator(name).bounding_box() for name in (".stages", ".unreached"))
    assert (mark["x"] - bar["x"]) / bar["width"] == pytest.approx(33 / 65, abs=0.01)


def test_the_stages_are_to_scale_and_named_on_a_phone_too(preview, show):
    forecast = structs.replace(preview.report.forecast, is_lower_bound=True)
    page = show(html.render(change(preview, forecast=forecast)))
    page.set_viewport_size({"width": 390, "height": 800})
    first, second = (each.bounding_box()["width"] for each in page.locator(".training").all())
    assert second / first == pytest.approx(52 / 12, rel=0.05)
    assert page.locator(".stage-list code").all_inner_texts() == ["train.py:12", "train.py:22"]
    assert "more may follow" in page.locator(".axis").inner_text()
    assert "The rehearsal's iterations 1 to 80" in page.locator("#rehearsal").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
