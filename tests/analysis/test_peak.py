"""What holds the memory, by torch's own records of a real run. See scripts/holding.py."""

import re

import pytest
from helpers import SCRIPTS, load_report, python, trainprof

pytestmark = pytest.mark.xdist_group("peak")

TEMPORARY_BYTES = 8 * 100 * 100 * 64 * 4


def locate(text):
    lines = (SCRIPTS / "holding.py").read_text().splitlines()
    return f"holding.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def profile(folder, *arguments):
    done = trainprof(
        "run", "--window", "2:6", "-o", folder, *python("holding.py", *arguments), cwd=SCRIPTS
    )
    return load_report(folder)["memory"], done.stderr, (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return profile(tmp_path_factory.mktemp("peak") / "run")


def test_the_planted_temporary_is_the_first_line(run):
    first = run[0]["peak_lines"][0]

    assert (first["where"], first["kind"], first["layer"]) == (
        locate("<- temp"),
        "temporary",
        "Net",
    )
    assert (first["shape"], first["dtype"]) == ([8, 100, 100, 64], "fp32")
    assert first["bytes"] == pytest.approx(TEMPORARY_BYTES, rel=0.02)


def test_the_lines_and_the_remainder_add_up_to_the_fit(run):
    lines, fit = run[0]["peak_lines"], run[0]["fit"]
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
    _, printed, page = run
    chart = re.search(r'(?s)<figure id="memory-over-time">.*?</figure>', page)[0]

    assert f"temporary at {locate('<- temp')}" in " ".join(printed.split())
    assert re.findall(r"the peak\n(\S+):", chart) == [locate("<- temp")]
    assert "unknown size" not in printed


def test_running_out_names_what_was_held_and_what_each_cure_saves(tmp_path):
    memory, printed, _ = profile(tmp_path / "run", "fail")
    first, cures = memory["peak_lines"][0], memory["out_of_memory"]["cures"]

    assert (first["where"], first["kind"]) == (locate("def forward"), "saved for backward")
    assert (first["layer"], first["shape"]) == ("blocks.0", [8, 100, 512])
    assert cures[0]["id"] == "accumulation"
    assert cures[0]["saved_bytes"] == pytest.approx(4 * 2**50 / 2, rel=1e-6)
    assert "Halve the batch" in printed
