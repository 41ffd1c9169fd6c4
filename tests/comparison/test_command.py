"""`trainprof compare` as its user sees it."""

import json
import re

import pytest
from click.testing import CliRunner
from comparison.builders import record, record_in_turn
from helpers import PHASES, trainprof
from markdown_it import MarkdownIt
from msgspec.structs import replace

from trainprof.cli import main
from trainprof.profiler import compare, load_report
from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.store.records import ReportWarning
from trainprof.profiler.verdict.comparison.comparison_result import FindingChanges, TimeChange
from trainprof.reports.markdown import render_comparison

HOSTILE = "<img src=x> [bold]a|b\\|c `d` *e* [f](http://g) @h #1 \x1b[2J\n```\n# i"


def invoke(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def slower(tmp_path_factory):
    return record_in_turn(tmp_path_factory.mktemp("slower"), (1, 1.01, 0.99), (1.2, 1.21, 1.19))


def test_every_output_is_written_even_when_the_gate_fails(slower, tmp_path):
    page, notes = tmp_path / "new" / "page.html", tmp_path / "notes.md"
    options = ("--json", "--html", page, "--markdown", notes, "--fail-if-slower", "10")
    result = trainprof("compare", *slower, *options)
    document = json.loads(result.stdout)
    assert (result.returncode, document["verdict"]) == (3, "slower")
    assert "20.0% slower" in result.stderr
    assert document["speedup"]["low"] < 1 / 1.2 < document["speedup"]["high"] < 1
    assert set(document["phases"]) == PHASES
    assert document["phases"]["data"]["after_ms"] == pytest.approx(24)
    assert "0.83x" in page.read_text()
    assert notes.read_text().startswith("### Slower by 20%: 0.83x")


def test_the_gate_passes_what_is_within_its_limit_or_faster(slower):
    assert invoke("compare", *slower, "--fail-if-slower", "25%").exit_code == 0
    assert invoke("compare", *reversed(slower), "--fail-if-slower", "0").exit_code == 0


def test_the_gate_passes_noise_and_says_so(tmp_path):
    result = invoke("compare", *record_in_turn(tmp_path, [1], [1.2]), "--fail-if-slower", "5")
    assert result.exit_code == 0
    assert "not ruled out" in result.output


@pytest.mark.parametrize("limit", ["-1", "nan", "five"])
def test_a_bad_limit_is_wrong_usage(slower, limit):
    assert invoke("compare", *slower, "--fail-if-slower", limit).exit_code == 2


def test_bad_input_names_its_cause(slower, tmp_path):
    empty = record(tmp_path / "empty", iterations=0, exit_code=1)
    for arguments, cause in (
        ((slower[0], tmp_path / "absent"), "does not exist"),
        ((tmp_path, slower[0]), "not a run folder"),
        ((slower[0], empty), "no timed iteration"),
        ((*slower, "--markdown", tmp_path), "Cannot write"),
    ):
        result = invoke("compare", *arguments)
        assert (result.exit_code, cause in result.output) == (1, True), result.output


def test_foreign_text_stays_text_in_the_terminal(tmp_path):
    after = record(tmp_path / "[red]after", command=["[bold]x\x1b[2J"])
    output = invoke("compare", record(tmp_path / "before"), after).output
    assert "[bold]x" in output
    assert "[red]after" in output
    assert "\x1b" not in output
    assert not re.search(r" $", output, re.MULTILINE)


def test_foreign_text_stays_text_in_markdown(tmp_path):
    finding = Finding("id", HOSTILE, HOSTILE, HOSTILE, HOSTILE, {}, None, action=HOSTILE)
    comparison = replace(
        compare(record(tmp_path / "*a*"), record(tmp_path / "<b>", command=[HOSTILE])),
        functions=[TimeChange(HOSTILE, HOSTILE, "data", 1, 2)],
        findings=FindingChanges([finding], [], []),
        next_steps=[finding],
        warnings=[ReportWarning("id", HOSTILE)],
    )
    page = MarkdownIt().enable("table").render(render_comparison(comparison))
    assert not re.search("<(img|a|em|b|h1)[ >]|\x1b", page)
    assert not re.search(r"@h|#1|://", re.sub(r"<code>.*?</code>", "", page, flags=re.DOTALL))
    assert page.count("<pre>") == 1
    # The function's row still has its figures in their own cells.
    assert re.search(r"# i\) ?</code></td>\s*<td[^>]*>1\.0</td>\s*<td[^>]*>2\.0</td>", page)


def test_imported_traces_credit_the_data_phase(shared, tmp_path):
    for workers in (0, 4):
        trace = shared / "traces" / f"v100_resnet50_workers{workers}.json.gz"
        assert invoke("import", trace, "-o", tmp_path / str(workers)).exit_code == 0
    comparison = compare(tmp_path / "0", tmp_path / "4", html=tmp_path / "page.html")
    assert (comparison.verdict, comparison.cause) == ("faster", "data")
    assert comparison.phases["data"].verdict == "faster"
    assert comparison.speedup.value == pytest.approx(1.26, abs=0.02)
    hidden_ms = load_report(tmp_path / "0").device.hidden_loader_seconds * 1e3
    assert comparison.phases["data"].before_ms == pytest.approx((415.791 - hidden_ms) / 6, rel=0.01)
    assert comparison.before.device_busy_ms == pytest.approx(603.558 / 6, rel=0.01)
    assert (comparison.functions, comparison.before.samples_per_second) == (None, None)
    assert (comparison.operator_clock, comparison.operators) == ("device", [])
    assert {"single-run", "overlap"} <= {each.id for each in comparison.warnings}
    assert "1.26x" in (tmp_path / "page.html").read_text()
