"""Planted text reaches no file of a run folder, and the run's commands still run."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from comparison import builders
from fake_trainer import FakeTrainer
from helpers import execute, find_text, load_report, profile_command, python, trainprof
from hypothesis import given, settings
from hypothesis import strategies as st

from trainprof.profiler import compare
from trainprof.profiler.changes.commands import Command
from trainprof.profiler.inside import protocol
from trainprof.profiler.launch.importing import import_traces
from trainprof.profiler.launch.resources.machine import describe_launch
from trainprof.profiler.launch.sources import store_sources
from trainprof.profiler.store import folder as layout
from trainprof.profiler.store.records import ProcessNote

# Whatever stands around it, this part of a planted text must be found nowhere.
MARK = "zq7horse"
AROUND = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6) | st.text(
    " '\"\\#{}=:/@,.-\n%", max_size=4
)
# A word that reads as `--flag` or `name=value` keeps its name, and `!` keeps these from doing so.
PLANTED = st.builds(lambda before, after: f"{before}{MARK}!{after}", AROUND, AROUND)
IN_SOURCE = [
    "connect({!r})",
    "x = {{{!r}: 1}}",
    "def f(key={!r}):\n    pass",
    "f(1)  # {!r}",
    "{!r}",
]
IN_COMMAND = ["{}", "--key\0{}", "--key={}", "db.key={}", "-p{}", "--model\0{}", "-c\0{}"]

SCRIPT = f'''
"""{MARK}1"""
import os, sys, time, warnings, torch, torchvision
class Sign:
    def __repr__(self): return "Sign({MARK}2)"
    def __call__(self, x): return x
class Data(torch.utils.data.Dataset):
    def __init__(self, url):
        self.root, self.paths = url, [os.environ["SECRET"] + ".jpg"]
        self.transform = torchvision.transforms.RandomApply([Sign()], p=0.25)
    def __len__(self): return 64
    def __getitem__(self, i):
        time.sleep(0.004)  # {MARK}3
        return torch.zeros(4)
net = torch.nn.Linear(4, 1)  # {MARK}9
torch.autograd.set_detect_anomaly(True)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
loader = torch.utils.data.DataLoader(Data("https://{MARK}4@host"), batch_size=2)
for n, batch in enumerate(loader):
    with torch.profiler.record_function('fetch "' + os.environ["SECRET"]):
        net(batch).sum().backward()
    torch.autograd._add_metadata_json("key", '"{MARK}5"')
    optimizer.step()
    if n == 25:
        raise MemoryError("out of memory at " + os.environ["SECRET"])
'''


def record(run, command, script=None, keep_text=False):
    layout.create_run(run, append=True)
    launch = describe_launch(command, keep_text)
    launch.window_start, launch.window_stop, launch.started_ns, launch.exit_code = 2, 8, 0, 0
    trainer = FakeTrainer(layout.create_launch(run, launch))
    for _ in range(10):
        trainer.call(protocol.FORWARD, 10, module=1)
        trainer.call(protocol.OPTIMIZER, 1)
        trainer.clock.mark(protocol.UPDATE)
    trainer.journal.flush()
    if script:
        store_sources(trainer.folder, [str(script)], ProcessNote(1), keep_text=keep_text)
    return trainer


@settings(max_examples=100)
@given(PLANTED, st.sampled_from(IN_SOURCE), st.sampled_from(IN_COMMAND), st.booleans())
def test_no_planted_text_is_stored(tmp_path_factory, text, in_source, in_command, keep_text):
    scratch = tmp_path_factory.mktemp("planted")
    script, trace, run = scratch / "train.py", scratch / "trace.json", scratch / "run"
    script.write_text(in_source.format(text), "utf-8")
    command = ["python", str(script), *in_command.format(text).split("\0")]
    trainer = record(run / "captured", command, script, keep_text)
    trainer.journal.keep_text = keep_text
    trainer.journal.note("fact", name="error", value=trainer.journal.hide(f"No key {text}"))
    trainer.journal.flush()
    event = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1, "ts": 1, "dur": 5}
    events = [event | {"name": "ProfilerStep#1"}, event | {"name": text, "args": {"note": text}}]
    trace.write_text(json.dumps({"traceEvents": events, "metadata": text}))
    layout.create_run(run / "imported")
    import_traces([trace], run / "imported", keep_text)

    kept = ["0.operators.json", "1.notes", "launch.json", "sources.json"]
    assert sorted(find_text(run, MARK)) == kept * keep_text
    [launch] = layout.list_launches(run / "captured").values()
    assert Command.of_launch(launch).real == command


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("real")
    (script := scratch / "train.py").write_text(SCRIPT)
    env = {"SECRET": f"{MARK}6", "MALLOC_KEY": f"{MARK}7", "MY_MALLOC_KEY": "x"}
    env |= {"OPENBLAS_NUM_THREADS": "1", "MALLOC_TOP_PAD_": "131072"}
    command = python(script, "--key", f"{MARK}8")
    return profile_command(scratch, command, ("--window", "2:16"), env, exit_code=1)


@pytest.mark.xdist_group("sharing")
def test_a_real_run_records_the_allocators_variables_and_no_others(real_run, tmp_path):
    made = builders.record(tmp_path / "made", variables={"LD_PRELOAD": "x.so"})
    found = {x.name: (x.before, x.after) for x in compare(made, real_run.folder).differences}
    assert found["MALLOC_TOP_PAD_"] == ("not recorded", "131072")
    assert found["LD_PRELOAD"] == ("x.so", "not set")
    assert "MY_MALLOC_KEY" not in found


@pytest.mark.xdist_group("sharing")
def test_a_real_run_holds_no_planted_text_and_its_patch_applies(real_run):
    run, script = real_run, real_run.folder.with_name("train.py")

    assert find_text(run.folder, MARK) == []
    assert MARK not in json.dumps(run.report)
    for kept in ("aten::addmm", "*** 1", "RandomApply(", "p=0.25", "time.sleep(0.004)"):
        assert find_text(run.folder, kept), kept
    assert run.report["environment"]["variables"]["OPENBLAS_NUM_THREADS"] == "1"
    assert run.report["memory"]["out_of_memory"]["where"] == "train.py:25"
    assert run.report["environment"]["runnable"][-2:] == ["--key", "***"]
    [finding] = [each for each in run.report["findings"] if each["id"] == "anomaly-mode"]
    script.with_name("fix.patch").write_text(finding["patch"])
    assert execute("git", "apply", "-p0", "fix.patch", cwd=script.parent).returncode == 0
    assert f"# {MARK}9\ntorch.autograd.set_detect_anomaly(False)" in script.read_text()


def test_keep_text_stores_everything(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    command, options = python(script, f"{MARK}8"), ("--window", "2:8", "--keep-text")
    run = profile_command(tmp_path, command, options, {"SECRET": f"{MARK}6"}, exit_code=1)
    for number in (1, 2, 3, 4, 6, 8):
        assert find_text(run.folder, f"{MARK}{number}"), number
    assert "profile.trace.json.gz" in find_text(run.folder, f"{MARK}6")


def test_a_hidden_command_runs_here_and_says_why_not_elsewhere(tmp_path):
    real = [sys.executable, "-c", "import sys; print(sys.argv[1:])", "--key", MARK, "--n=1"]
    record(tmp_path / "run", real)
    [launch] = layout.list_launches(tmp_path / "run").values()
    changed = Command.of_launch(launch).show([*real[:-1], "--n=2", "--copy", "not-made-yet"])

    assert MARK not in shlex.join(changed)
    assert execute(*changed).stdout == f"['--key', '{MARK}', '--n=2', '--copy', 'not-made-yet']\n"
    assert MARK in execute(*load_report(tmp_path / "run")["environment"]["runnable"]).stdout
    private = Path(os.environ["XDG_STATE_HOME"], "trainprof", f"{launch.hidden}.json")
    assert private.stat().st_mode & 0o777 == 0o600
    elsewhere = execute(*changed, env={"XDG_STATE_HOME": tmp_path / "other"})
    assert (elsewhere.returncode, elsewhere.stdout) == (1, "")
    assert "with each *** filled in" in elsewhere.stderr
    assert "Leave each of them" in trainprof(*changed[1:], "***").stderr


def list_differences(tmp_path):
    comparison = compare(tmp_path / "a", tmp_path / "b")
    return {each.name: (each.before, each.after) for each in comparison.differences}


@pytest.mark.parametrize(("key", "differs"), [("x1", False), ("x2", True)])
def test_compare_sees_that_a_hidden_value_differs(tmp_path, key, differs):
    output = tmp_path / "made-by-the-first-run"
    record(tmp_path / "a", ["python", "--user", "bob", "-o", str(output), "--key", "x1"])
    output.mkdir()
    record(tmp_path / "b", ["python", "--user", "bob", "-o", str(output), "--key", key])
    before, after = list_differences(tmp_path).get("command", ("", ""))
    assert (before != after, before.count("#"), "--key '***'#" in after) == (differs,) * 3


def test_compare_says_that_it_cannot_tell_across_machines(tmp_path, monkeypatch):
    record(tmp_path / "a", ["python", "--key", "x1"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    record(tmp_path / "b", ["python", "--key", "x1"])
    assert [*list_differences(tmp_path)] == ["hidden arguments"]
