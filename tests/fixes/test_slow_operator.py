"""One real run, judged on its own re-timings and on those of other processors."""

import json
import shutil

import pytest
from helpers import SCRIPTS, load_report, profile_command, python

pytestmark = pytest.mark.xdist_group("slow-operator")

SOURCE = (SCRIPTS / "slow_pooling.py").read_text().splitlines()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("pooling")
    return profile_command(scratch, python("slow_pooling.py"), ("--window", "2:7"))


def read_rates(folder):
    [file] = folder.glob("launches/*/rates.json")
    return file, json.loads(file.read_text())


def judge(run, tmp_path, **factors):
    """As if the pooling took a second afresh, and so many with each change."""
    file, rates = read_rates(shutil.copytree(run.folder, tmp_path / "run"))
    seconds = {"same": 1.0, **{name.replace("_", "-"): x for name, x in factors.items()}}
    rates["retimed"] = [{"name": "aten::max_pool2d", "shapes": "4x32x20x20", "seconds": seconds}]
    file.write_text(json.dumps(rates))
    findings = load_report(tmp_path / "run")["findings"]
    return next((each for each in findings if each["id"] == "slow-operator"), None)


def test_a_slow_operator_is_timed_again_on_the_same_shapes(run):
    [call] = [x for x in read_rates(run.folder)[1]["retimed"] if x["name"] == "aten::max_pool2d"]
    assert call["shapes"] == "4x32x20x20"
    assert set(call["seconds"]) == {"same", "channels-last"}


@pytest.mark.parametrize(
    ("factors", "cause", "added"),
    [
        ({"channels_last": 0.1}, "channels-last", ["torch.channels_last", "x.reshape(-1, 32)"]),
        ({"fp32": 0.1}, "fp32", ["enabled=False"]),
        ({"same": 1e-6, "subnormal": 1.0}, "subnormal", ["masked_fill_"]),
    ],
)
def test_each_cause_has_its_line_its_fix_and_a_gain(run, tmp_path, factors, cause, added):
    finding = judge(run, tmp_path, **factors)
    assert finding["params"]["cause"] == cause
    assert SOURCE[int(finding["where"].rpartition(":")[2]) - 1].endswith(f"# <- {cause}")
    assert all(text in finding["fix"] for text in added)
    asked = ["--also", "slow-operator"] if cause == "channels-last" else []
    assert (finding["patch"], (finding["tune"] or [])[2:4]) == (None, asked)
    assert finding["speedup"]["low"] > 1


@pytest.mark.parametrize(
    "factors", [{"channels_last": 0.5}, {"fp32": 0.9}, {"same": 1e-6, "subnormal": 1.1e-6}]
)
def test_a_processor_that_does_not_mind_gets_no_finding(run, tmp_path, factors):
    assert judge(run, tmp_path, **factors) is None


def test_subnormal_weights_are_noticed(run):
    [notes] = run.folder.glob("launches/*/*.notes")
    facts = {x.get("name"): x.get("value") for x in map(json.loads, notes.read_text().splitlines())}
    [(number, share)] = facts["subnormals"]
    assert (facts["modules"]["modules"][number][0], share) == ("conv", 3 / 128)
