"""Each cause, planted in a real loop, is found on its line; its near miss is not."""

import json
import sys
from pathlib import Path

import msgspec
import pytest
from helpers import execute

from trainprof.profiler import load_report
from trainprof.profiler.analysis.memory.footprints import storage_read_bytes
from trainprof.profiler.workflows import analyse_folder

pytestmark = pytest.mark.xdist_group("advice-scenes")

SCRIPT = Path(__file__).with_name("scenes.py")
MIB = 2**20

# (finding, the scene that plants it, a scene that comes near)
CASES = [
    ("resize-offline", "large_photos", "small_photos"),
    ("remote-data", "remote", "slow_line"),
    ("cache-statistics", "remote", "sanity_check"),
    ("slow-dataset", "slow_line", "sanity_check"),
    ("slow-module", "python_layer", "heavy_layer"),
    ("varying-shapes", "lengths", "padded_lengths"),
]
# A process's peak is never reset, so the scene that looks for one comes first.
OTHERS = ["growing", "hand_loaded_photos", "data_frame", "first_forward_fails", "validation_fails"]
OTHERS += ["tidy", "with_workers"]
SCENES = list(dict.fromkeys([*OTHERS, *(scene for _, *scenes in CASES for scene in scenes)]))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    result = execute(sys.executable, SCRIPT, *SCENES, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def reports(scratch):
    return {name: load_report(scratch / name) for name in SCENES}


def find(report, name):
    return next((finding for finding in report.findings if finding.id == name), None)


def list_marked(name):
    lines = enumerate(SCRIPT.read_text().splitlines(), 1)
    return [f"scenes.py:{number}" for number, line in lines if line.endswith(f"# <- {name}")]


@pytest.mark.parametrize(("name", "planted", "near"), CASES, ids=[case[0] for case in CASES])
def test_a_cause_is_found_and_its_near_miss_is_not(reports, name, planted, near):
    finding = find(reports[planted], name)

    assert finding is not None
    assert find(reports[near], name) is None
    assert [finding.where] == list_marked(name)
    assert all([finding.title, finding.evidence, finding.action, finding.trade_off])
    assert finding.fix or name == "slow-dataset"  # No cure is known until it is seen to repeat.


def test_what_is_done_well_is_not_reported(reports):
    careless = {"retained-graph", "validation-grad", "figure-leak", "anomaly-mode", "gc-in-loop"}
    assert careless.isdisjoint(finding.id for finding in reports["tidy"].findings)
    assert find(reports["with_workers"], "persistent-workers") is None


def test_every_report_is_whole_and_its_ranges_hold_their_values(reports):
    for name, report in reports.items():
        assert not {"advice-fault", "capture-fault"} & {each.id for each in report.warnings}, name
        for finding in json.loads(msgspec.json.encode(report))["findings"]:
            if ratio := finding["speedup"]:
                assert 0 < ratio["low"] <= ratio["value"] <= ratio["high"]


def test_the_compilers_own_anomaly_mode_is_not_the_users(reports):
    assert find(reports["lengths"], "anomaly-mode") is None


def test_no_plan_promises_less_than_one_of_its_fixes(reports):
    for name, report in reports.items():
        planned = [find(report, each) for each in report.plan.findings] if report.plan else []
        gains = [each.speedup.value for each in planned if each.speedup]
        assert all(report.plan.speedup.value >= gain for gain in gains), name


def test_a_healthy_run_is_told_what_its_compute_consists_of(reports):
    report = reports["heavy_layer"]

    assert (report.findings, report.plan, report.verdict.is_healthy) == ([], None, True)
    assert next(iter(report.verdict.compute_operators)) == "matrix products"
    assert "compute-bound" in report.verdict.summary


def test_a_random_crop_is_given_a_larger_size(reports, scratch):
    finding = find(reports["large_photos"], "resize-offline")

    assert (finding.params["size"], finding.params["keep_aspect"]) == (20, True)  # 16 / sqrt(0.64)
    assert finding.params["roots"] == [str(scratch / "large" / "train")]
    assert finding.fix.startswith("trainprof prepare large --size 20 --keep-aspect -o large-20\n")


def test_a_resize_by_hand_is_found(reports):
    params = find(reports["hand_loaded_photos"], "resize-offline").params
    assert (params["size"], params["keep_aspect"]) == (12, False)


def test_opening_a_run_needs_none_of_the_images_that_it_names(reports, scratch):
    (scratch / "large").rename(scratch / "moved")
    assert load_report(scratch / "large_photos").findings == reports["large_photos"].findings


def test_indexing_a_data_frame_gets_a_prediction(reports):
    finding = find(reports["data_frame"], "slow-dataset")

    assert [finding.where] == list_marked("data-frame")
    assert finding.speedup.value > 1.3


def test_two_ways_to_save_the_same_wait_are_not_planned_together(reports):
    plan = reports["remote"].plan

    assert len({"remote-data", "loader-workers"} & set(plan.findings)) == 1
    assert plan.seconds_per_start >= 64 * 0.01


def test_loaders_and_inputs_are_described(scratch):
    measured = analyse_folder(scratch / "small_photos").measured
    facts = measured.process.facts
    (loader,) = [value for name, value in facts.items() if name.startswith("loader:")]

    assert [each.partition("(")[0] for each in loader["transforms"]] == ["Resize", "ToTensor"]
    assert loader["root"] == str(scratch / "small" / "train")
    assert facts["input_shape"] == [8, 3, 32, 32]
    assert (storage_read_bytes(measured) or 0) < MIB  # They were written a moment before.


def test_memory_is_split_exactly(reports):
    split = reports["heavy_layer"].memory.split
    weights = 4 * (513 * 1024 + 1025 * 2)

    assert (split.parameters_bytes, split.gradients_bytes, split.optimizer_bytes) == (weights,) * 3
    # The batch and the hidden layer, and then a few values for each sample in the loss.
    assert split.activations_bytes == pytest.approx(4 * 512 * (512 + 1024), rel=0.01)


def test_growth_and_the_phase_of_the_peak_are_found(reports):
    process = reports["growing"].memory.process

    assert process.growth_bytes_per_iteration == pytest.approx(4 * MIB, rel=0.25)
    assert (process.peak_phase, process.peak_iteration) == ("validation", 20)
    assert reports["with_workers"].memory.workers.peak_bytes > 0
    assert reports["growing"].memory.workers is None


def test_modules_are_timed_forward_and_backward(reports):
    modules = {module.name: module for module in reports["heavy_layer"].modules}
    scan = next(module for module in reports["python_layer"].modules if module.kind == "Scan")

    assert modules.keys() == {"Wide", "up", "down"}
    assert modules["up"].share > modules["down"].share
    assert modules["up"].backward_seconds > modules["down"].backward_seconds > 0
    assert (modules["up"].caller, modules["up"].where) == ("Wide", None)
    assert (scan.calls, scan.operators) == (1, 600)
    assert reports["tidy"].modules is None  # It was not traced.


@pytest.mark.parametrize(
    ("scene", "phase", "iteration"),
    [("first_forward_fails", "compute", 1), ("validation_fails", "validation", 4)],
)
def test_running_out_of_memory_names_the_phase_the_line_and_the_split(
    reports, scene, phase, iteration
):
    memory = reports[scene].memory
    death = memory.out_of_memory

    assert (death.phase, death.part, death.iteration) == (phase, "forward", iteration)
    assert ([death.where], death.requested_bytes) == (list_marked("out-of-memory"), 4 * 2**50)
    assert memory.split.parameters_bytes == 4 * 257 * 256
    assert memory.split.activations_bytes >= 4 * 32 * 256
    assert reports["tidy"].memory.out_of_memory is None
