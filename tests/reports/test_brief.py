import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import profile_command
from markdown_it import MarkdownIt
from msgspec import structs

from trainprof.cli import main
from trainprof.profiler.store.records import ReportWarning
from trainprof.reports.brief import render

from .made_up import FINDINGS, change, make_analysis

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPT = """\
import torch

model = torch.nn.Linear(512, 512)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)


def predict(x):
    for _ in range(3):
        x = model(x)  # my own words
    return x


x = torch.ones(256, 512)
for _ in range(40):
    optimizer.zero_grad()
    predict(x).mean().backward()
    optimizer.step()
"""


def brief(*words):
    return CliRunner().invoke(main, ["report", *map(str, words), "--brief"], catch_exceptions=False)


def test_it_has_the_lines_the_findings_and_the_next_command(analysis):
    text = render(analysis)

    assert "An iteration takes 50.0 ms" in text
    assert "### `train.py:7` in `load`: 40% of the loop" in text
    assert "If it took no time: 1.67x. Mostly in `resize`. Reached from `train.py:12`." in text
    assert " 5      image = read(path)\n>7      return image.resize((64, 64))\n```" in text
    assert "Validate every 50 iterations. Predicted gain: 1.20x (1.10 to 1.25). Trade-off:" in text
    assert "Shapes and call counts were not measured." in text
    assert text.endswith("```\ntrainprof try -- python train.py --fast\n```\n")


@pytest.mark.parametrize("words", [1, 30, 200])
def test_it_is_short_whatever_the_run_holds(tmp_path, words):
    long = ", ".join(["x"] * words)
    analysis = make_analysis(tmp_path, text=long)
    findings = [structs.replace(each, trade_off=long) for each in analysis.report.findings]
    warnings = [ReportWarning("few-samples", long)] * 30

    text = render(change(analysis, findings=[FINDINGS[0], *findings * 30], warnings=warnings))

    assert len(text.split()) < 600
    for kept in ("`train.py:7` in `load`", FINDINGS[0].action, "trainprof try -- ", "left out"):
        assert kept in text


@pytest.mark.parametrize(
    "words",
    ["\n```\n<b>a</b> [a](b) *a* _a_\n# a\x1b[0m", "````` <b>", "``a` <b> `", "`a``<b>`<i>``"],
)
def test_the_users_words_stay_text(tmp_path, words):
    text = render(make_analysis(tmp_path, text=words))
    html = MarkdownIt().render(text)

    assert set(re.findall(r"<(\w+)", html)) <= {"h1", "h2", "h3", "p", "pre", "code", "ul", "li"}
    assert html.count("<h1>") == 1
    assert "<h2>Next</h2>" in html
    assert "\x1b" not in text


def test_a_traced_line_has_its_shapes_and_its_real_text_until_it_is_edited(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    run = profile_command(tmp_path, ["python", script], ("--window", "2:30", "--stop"))

    text = brief(run.folder).stdout
    script.write_text(f"import os\n{SCRIPT}")
    later = brief(run.folder).stdout

    assert re.search(r"## Hot lines\n\n### `\S*train.py:9` in `predict`", text)
    assert "Runs 3 times an iteration." in text
    assert "256x512" in text
    assert re.search(r">9 +x = model\(x\)  # my own words", text)
    assert "stored copy" not in text
    assert re.search(r">9 +x = model\(x\)", later)
    assert "my own words" not in later
    assert "stored copy" in later


def test_an_old_run_has_a_brief():
    assert ">25      time.sleep(0.03)" in brief(FIXTURES / "run-format-1").stdout


def test_an_imported_trace_says_what_it_lacks():
    text = brief(FIXTURES / "import-format-1").stdout

    assert "The time of your own lines was not measured." in text
    assert "trainprof try -- COMMAND" in text


@pytest.mark.parametrize("flag", ["--json", "--patch"])
def test_it_goes_with_no_other_output(flag):
    result = brief(FIXTURES / "run-format-1", flag)

    assert result.exit_code == 2
    assert f"{flag} and --brief" in result.output
