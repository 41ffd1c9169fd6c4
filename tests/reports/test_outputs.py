"""What a run leaves: the summary, the JSON report, the trace and the speedscope file."""

import gzip
import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from helpers import PHASES, SCRIPTS, execute, list_warnings, profile_command, python, trainprof

pytestmark = pytest.mark.xdist_group("pages")

ITERATIONS = 24


@pytest.fixture(scope="module")
def denied(tmp_path_factory):
    """A run with no trace, on which py-spy may not attach."""
    scratch = tmp_path_factory.mktemp("denied")
    py_spy = scratch / "py-spy"
    py_spy.write_text('#!/bin/sh\necho "Permission Denied" >&2\nexit 1\n')
    py_spy.chmod(0o755)
    env = {"TRAINPROF_PY_SPY": py_spy}
    return profile_command(scratch, python("hot_spots.py"), ("--window", "2:12", "--no-trace"), env)


@pytest.fixture(params=["real_run", "denied"])
def sampled(request):
    return request.getfixturevalue(request.param)


def may_attach():
    """Asks py-spy itself, about a child that lets anyone trace it, as a profiled script does."""
    allow = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)"
    command = [sys.executable, "-c", f"{allow}; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        dump = execute("py-spy", "dump", "--nonblocking", "--pid", child.pid)
        child.communicate(b"\n")
    return dump.returncode == 0


def read_stacks(run, workers=False):
    """The speedscope file's stacks, root first, as function names with their weights."""
    document = json.loads((run.folder / "profile.speedscope.json").read_text())
    names = [frame["name"] for frame in document["shared"]["frames"]]
    stacks = Counter()
    for profile in document["profiles"]:
        if ("worker" in profile["name"].lower()) == workers:
            for sample, weight in zip(profile["samples"], profile["weights"], strict=True):
                stacks[tuple(names[index] for index in sample)] += weight
    return stacks


def weigh_roots(stacks, *functions):
    """The weight under each root, of the stacks that pass through all of the functions."""
    roots = Counter()
    for stack, weight in stacks.items():
        if all(any(re.match(rf"{name}\b", frame) for frame in stack) for name in functions):
            roots[stack[0]] += weight
    return roots


def test_the_json_report_keeps_its_contract(real_run):
    report = real_run.report
    assert report.keys() >= {"format", "device", "ranks", "findings", "plan", "warnings"}
    assert (report["complete"], report["exit_code"], report["iterations"]) == (True, 0, ITERATIONS)
    assert report["setup_seconds"] >= 0.5  # The script spins for that long before it trains.
    assert report["window"]["phases"]["plotting"].items() >= {"seconds": 0, "share": 0}.items()


def test_the_summary_gives_phases_hot_lines_and_the_next_command(real_run):
    for expected in ("data", "compute", "validation", "other", "ms", "%", "trainprof view"):
        assert expected in real_run.stderr
    assert re.search(r"(hot_spots|toy)\.py:\d+", real_run.stderr)


def test_report_prints_the_summary_to_stdout_without_importing_torch(real_run):
    result = trainprof("report", real_run.folder, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}

    assert result.returncode == 0
    assert "validation" in result.stdout
    assert "click" in imported
    assert "torch" not in imported


def test_the_html_report_names_the_phases(real_run):
    page = (real_run.folder / "report.html").read_text()
    assert all(phase in page for phase in ("data", "compute", "validation"))


def test_the_trace_has_the_phases_as_annotations(real_run):
    [path] = real_run.folder.rglob("*.trace.json*")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    names = {event.get("name") for event in json.loads(content)["traceEvents"]}

    assert names >= {"trainprof::data", "trainprof::compute", "aten::addmm"}
    assert "aten::addmm" in json.dumps(real_run.report["operators"])


def test_the_traces_phases_and_steps_nest(real_run):
    document = json.loads(gzip.decompress((real_run.folder / "profile.trace.json.gz").read_bytes()))
    spans = [
        (event["ts"], event["ts"] + event["dur"])
        for event in document["traceEvents"]
        if event.get("tid") == 0 and event.get("cat") == "user_annotation"
    ]
    assert len(spans) > 3
    assert [(a, b) for a in spans for b in spans if a[0] < b[0] < a[1] < b[1]] == []


def test_traced_iterations_are_left_out_of_the_whole_run(real_run):
    traced = int(real_run.stdout)
    assert traced > 0
    assert 10 < real_run.report["whole_run"]["iterations"] <= ITERATIONS - traced


def test_no_trace(denied):
    assert int(denied.stdout) == 0
    assert list(denied.folder.rglob("*.trace.json*")) == []
    assert not denied.report["operators"]
    assert denied.report["whole_run"]["iterations"] == ITERATIONS


def test_every_stack_is_rooted_at_a_phase(sampled):
    assert {"compute", "other"} <= set(weigh_roots(read_stacks(sampled))) <= PHASES | {"setup"}


@pytest.mark.parametrize(
    ("functions", "phase"),
    [
        (["prepare_slowly"], "setup"),
        (["keep_books"], "other"),
        (["(Learner.)?update", "think_in_forward"], "compute"),
        (["validate", "think_in_forward"], "validation"),
    ],
)
def test_a_function_stands_under_its_own_phase(sampled, functions, phase):
    roots = weigh_roots(read_stacks(sampled), *functions)
    # py-spy does not pause the script, so now and then it reads a stack that is half replaced.
    assert roots[phase] > 0.9 * roots.total()


def test_workers_have_profiles_of_their_own(real_run):
    if not may_attach():
        pytest.skip("this machine lets no process read another's memory")
    assert "no-py-spy" not in list_warnings(real_run.report)
    assert weigh_roots(read_stacks(real_run, workers=True), "collate_in_worker")
    assert not weigh_roots(read_stacks(real_run), "collate_in_worker")


def test_a_denied_py_spy_gets_a_warning_with_the_remedy(denied):
    [message] = [w["message"] for w in denied.report["warnings"] if w["id"] == "no-py-spy"]
    assert re.search("ptrace|sudo|root", message, re.IGNORECASE)
    assert (denied.report["complete"], denied.strays) == (True, [])


def test_view_without_node_or_a_browser_says_what_to_copy_and_where_to_open_it(real_run, tmp_path):
    env = {"PATH": tmp_path, "BROWSER": None, "DISPLAY": None, "WAYLAND_DISPLAY": None}
    result = trainprof("view", real_run.folder, env=env)

    assert result.returncode == 0
    assert str(real_run.folder / "profile.speedscope.json") in result.stdout + result.stderr
    assert "speedscope.app" in result.stdout + result.stderr


def test_a_run_folder_is_not_overwritten(real_run):
    before = {path: path.stat().st_mtime_ns for path in real_run.folder.rglob("*")}
    result = trainprof("run", "-o", real_run.folder, "--", sys.executable, SCRIPTS / "plain.py", 5)

    assert result.returncode in (1, 2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert {path: path.stat().st_mtime_ns for path in real_run.folder.rglob("*")} == before
