"""What holds the memory, by torch's own records of a real run. See scripts/holding.py."""

import io
import re

import pytest
from helpers import SCRIPTS, load_report, python, trainprof

from trainprof.profiler.workflows import analyse_folder
from trainprof.reports import terminal
from trainprof.reports.pages import html

pytestmark = pytest.mark.xdist_group("traced_runs")

TEMPORARY_BYTES = 8 * 100 * 100 * 64 * 4


def locate(text):
    lines = (SCRIPTS / "holding.py").read_text().splitlines()
    return f"holding.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.fixture(scope="module")
def run(traced_runs):
    return traced_runs["holding"]


def test_the_planted_temporary_is_the_first_line(run):
    first = run.report["memory"]["peak_lines"][0]

    assert (first["where"], first["kind"], first["layer"]) == (
        locate("<- temp"),
        "temporary",
        "Net",
    )
    assert (first["shape"], first["dtype"]) == ([8, 100, 100, 64], "fp32")
    assert first["bytes"] == pytest.approx(TEMPORARY_BYTES, rel=0.02)


def test_the_lines_and_the_remainder_add_up_to_the_fit(run):
    lines, fit = run.report["memory"]["peak_lines"], run.report["memory"]["fit"]
    sizes = {
        kind: sum(x["bytes"] for x in lines if x["kind"] == kind) for kind in ("weight", "gradient")
    }

    assert sizes == dict.fromkeys(sizes, 4 * (65 * 512 + 513))
    assert lines[-1]["kind"] == "unexplained"
    assert fit["bytes_per_sample"] == pytest.approx(TEMPORARY_BYTES / 8, rel=0.05)
    assert fit["fixed_bytes"] + 8 * fit["bytes_per_sample"] == pytest.approx(
        sum(each["bytes"] for each in lines), abs=8
    )
    assert (
        8
        < fit["largest_batch"]["low"]
        < fit["largest_batch"]["value"]
        < fit["largest_batch"]["high"]
    )


def test_the_page_and_the_terminal_name_the_line_and_the_allocator_is_silent(run):
    analysis, summary = analyse_folder(run.folder), io.StringIO()
    terminal.print_summary(analysis.report, run.folder, summary)
    page = html.render(analysis)
    chart = re.search(r'(?s)<figure id="memory-over-time">.*?</figure>', page)[0]

    assert f"temporary at {locate('<- temp')}" in " ".join(summary.getvalue().split())
    assert re.findall(r"the peak\n(\S+):", chart) == [locate("<- temp")]
    assert "unknown size" not in run.stderr


def test_running_out_names_what_was_held_and_what_each_cure_saves(tmp_path):
    command = python("holding.py", "fail")
    printed = trainprof("run", "-o", tmp_path / "run", *command, cwd=SCRIPTS).stderr
    memory = load_report(tmp_path / "run")["memory"]
    first, cures = memory["peak_lines"][0], memory["out_of_memory"]["cures"]

    assert (first["where"], first["kind"]) == (locate("def forward"), "saved for backward")
    assert (first["layer"], first["shape"]) == ("blocks.0", [8, 100, 512])
    assert cures[0]["id"] == "accumulation"
    assert cures[0]["saved_bytes"] == pytest.approx(4 * 2**50 / 2, rel=1e-6)
    assert "Halve the batch" in printed
