"""The guard as a user meets it, under `--stop` and `--preview`."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from guarding import forbid_supervisors, read_tree
from helpers import QUICK, SCRIPTS, TRAINPROF, Launch, execute, make_env, profile_command, python

from trainprof.profiler.inside.guard.settings import GuardSettings
from trainprof.profiler.launch.guard import write_sandbox_profile

STOP = [*QUICK, "--stop"]
EARLIER = ("saved.pt", "opened.pt", "replaced.pt", "copied.pt", "rotated/old.pt", "metrics.csv")
# It updates by hand, since an optimizer would take seconds to import dynamo.
LOOP = """\
import os, sys, torch
model = torch.nn.Linear(2, 1)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(400, 2)), 1):
    model(batch).sum().backward()
    for weight in model.parameters():
        weight.data, weight.grad = weight.data - 0.01 * weight.grad, None
    if step == 6:
        {}
"""
# As slurmstepd does, it starts a task that is no descendant of the one who asked.
DAEMON = """
import json, socket, subprocess, sys
(server := socket.socket(socket.AF_UNIX)).bind(sys.argv[1])
server.listen(), print(flush=True)
command, variables, folder = json.loads((peer := server.accept()[0]).makefile().readline())
subprocess.run(command, env=variables, cwd=folder)
"""
SRUN = """
import json, os, socket, sys
(peer := socket.socket(socket.AF_UNIX)).connect(os.environ["DAEMON"])
peer.sendall(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode() + b"\\n")
peer.recv(1)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "rotated").mkdir()
    for name in EARLIER:
        (tmp_path / name).write_text(f"a week of training in {name}")
    return tmp_path


def write_loop(folder, line):
    (folder / "train.py").write_text(LOOP.format(line))
    return [sys.executable, "train.py"]


def list_files(folder):
    return {name: x for name, x in read_tree(folder).items() if not name.startswith("run")}


def start_unconfinable(folder, *words):
    return subprocess.run(
        [TRAINPROF, "run", *STOP, "-o", "run", *words],
        cwd=folder,
        env=make_env(),
        preexec_fn=forbid_supervisors,
        capture_output=True,
        text=True,
    )


def test_stop_changes_no_file_and_keeps_no_copy_though_a_wrapper_replaces_pythonpath(project):
    before = list_files(project)
    line = f"export PYTHONPATH=.; {sys.executable} {SCRIPTS / 'saver.py'}; echo went on"
    run = profile_command(project, ["--", "sh", "-c", line], STOP)

    assert (run.report["iterations"] < 20, run.stdout) == (True, "")
    assert list_files(project) == before
    assert not any(b"a week of" in x[0] for x in read_tree(run.folder).values() if x[0])
    assert run.strays == []


def test_in_a_writable_folder_saves_finish_and_open_files_are_flushed(project):
    run = profile_command(project, python("saver.py"), [*STOP, "--writable", project])

    assert torch.load(project / "slow.pt", weights_only=False) == 7
    assert (project / "dripped.bin").stat().st_size == 15_000_000
    assert (project / "metrics.csv").read_text().split() == [str(n) for n in range(1, 10)]
    assert "Waiting for a save" in run.stderr
    assert run.strays == []


def test_a_run_that_the_guard_ends_keeps_what_it_measured_and_names_the_line(tmp_path):
    command = write_loop(tmp_path, "os.system('sync')")
    run = profile_command(tmp_path, ["--", *command], STOP, exit_code=1)

    [message] = [each["message"] for each in run.report["warnings"] if each["id"] == "file-guard"]
    assert message.startswith("The guard ended the run at train.py:8: it was about to run sync")
    assert "--allow sync" in " ".join(run.stderr.split())
    assert run.report["iterations"] >= 5
    assert run.strays == []


def test_a_task_that_is_no_descendant_confines_itself(project, tmp_path_factory):
    command = write_loop(
        project, "assert not os.system('rm -r rotated') and os.mkdir('rotated') is None"
    )
    tools = tmp_path_factory.mktemp("bin")
    (tools / "srun").write_text(f"#!{sys.executable}{SRUN}")
    (tools / "srun").chmod(0o755)
    before = list_files(project)
    daemon = [sys.executable, "-c", DAEMON, tools / "socket"]
    with subprocess.Popen(daemon, stdout=subprocess.PIPE) as started:
        started.stdout.readline()
        env = {"DAEMON": tools / "socket"}
        run = profile_command(project, ["--", tools / "srun", *command], STOP, env)

    assert list_files(project) == before
    assert run.report["window"]["stop"] == 8


def test_env_keeps_the_hooks_in_a_whole_run_too(tmp_path):
    command = write_loop(tmp_path, "print(os.getcwd() in sys.path[1:])")
    run = profile_command(tmp_path, ["--", "env", f"PYTHONPATH={tmp_path}", *command])

    assert (run.report["iterations"], run.stdout) == (400, "True\n")


def test_where_nothing_confines_native_code_the_user_must_say_so(project):
    command = write_loop(project, "import torch; torch.save(0, 'saved.pt')")
    before = list_files(project)
    refused = start_unconfinable(project, *command)
    assert (refused.returncode, "add --allow native" in refused.stderr) == (1, True)
    assert not (project / "run").exists()

    allowed = start_unconfinable(project, "--allow", "native", *command)
    assert allowed.returncode == 0, allowed.stderr
    assert list_files(project) == before


def test_there_a_wrapper_needs_leave_and_is_ended_if_it_loses_the_hooks(tmp_path):
    line = f"PYTHONPATH=. {sys.executable} -c 'import time; time.sleep(200)'"
    words = ["--allow", "native", "sh", "-c", line]
    assert "add --allow sh" in start_unconfinable(tmp_path, *words).stderr
    ended = start_unconfinable(tmp_path, "--allow", "sh", *words)
    assert (ended.returncode, "it replaced PYTHONPATH" in ended.stderr) == (1, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_scratch_folder_and_no_process(tmp_path, number):
    code = "import time; open('saved', 'w'); time.sleep(200)"
    with Launch(tmp_path, ["--", sys.executable, "-c", code], STOP) as launch:
        launch.wait_until(lambda: any(tmp_path.glob("run/.scratch-*/files/**/saved")))
        os.kill(launch.process.pid, number)
        run = launch.finish()

    assert (run.exit_code, list(tmp_path.rglob(".scratch*"))) == (128 + number, [])
    assert [each for each in run.strays if "py-spy" not in each[0]] == []


def test_a_parent_has_ended_once_its_first_thread_has(tmp_path):
    """Linux signals the children then, though other threads keep the process there for a while."""
    code = """import ctypes, os, sys, threading, time
from trainprof.profiler.inside.guard.kernel.supervisor import _has_ended
parent = os.getpid()
ready, go = os.pipe()
if not (child := os.fork()):
    print(_has_ended(parent), flush=True)
    os.write(go, b"!")
    deadline = time.monotonic() + 30
    while not _has_ended(parent) and time.monotonic() < deadline:
        time.sleep(0.01)
    print(_has_ended(parent), os.getppid() == parent, flush=True)
    os._exit(0)
os.read(ready, 1)
threading.Thread(target=lambda: (os.waitpid(child, 0), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    assert execute(sys.executable, "-c", code, cwd=tmp_path).stdout == "False\nTrue True\n"


def test_a_folders_name_stays_text_in_the_profile_for_macos():
    name = '/data/") (allow file-write*) ("'
    profile = write_sandbox_profile(GuardSettings("/scratch", "/notes", [name], [], [], 0, "/t"))

    assert f"(subpath {json.dumps(name)})" in profile
    assert profile.startswith("(version 1)(allow default)(deny file-write*)")
