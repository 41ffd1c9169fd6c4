"""Other programs, signals to other processes, and commands that lose the hooks."""

import os
import subprocess
import sys

import pytest
from helpers import SCRIPTS

from trainprof.profiler.inside.guard.programs import find_objection


@pytest.fixture
def stand_ins(tmp_path):
    """Variables under which these programs are found first. Each only says that it ran."""
    (folder := tmp_path / "bin").mkdir()
    for name, text in {
        "sbatch": "#!/bin/sh\necho sbatch ran",
        "aws": f"#!{sys.executable}\nprint('aws ran')",
    }.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("subprocess.run(['sbatch', 'next.job'])", "sbatch"),
        ("os.system('aws s3 sync out s3://bucket')", "aws"),
        ("subprocess.run('sbatch next.job', shell=True)", "sbatch"),
    ],
)
def test_an_unknown_program_ends_the_run_unless_it_is_allowed(either_guard, stand_ins, call, name):
    code = f"import os, subprocess\n{call}\nprint('went on')"
    result = either_guard.run(code, env=stand_ins)
    assert f"script.py:2: it was about to run {name}," in result.explanation
    assert f"add --allow {name}." in result.explanation
    assert not result.stdout
    assert either_guard.print(code, env=stand_ins, allowed=[name]) == f"{name} ran\nwent on"


@pytest.mark.parametrize(
    "line", ["true && echo x | xargs sbatch", "env A=1 nice sbatch", "bash -c '$(echo sba)tch'"]
)
def test_a_program_cannot_hide_behind_a_harmless_one(either_guard, stand_ins, line):
    result = either_guard.run(f"import os; os.system({line!r})", env=stand_ins)
    assert "it was about to run" in result.explanation
    assert not result.stdout


def test_a_wrapper_may_start_a_python_tool_but_not_an_unknown_program(guarded, stand_ins):
    result = guarded.execute(["sh", "-c", "aws; sbatch"], env=stand_ins)
    assert (result.stdout, "--allow sbatch" in result.explanation) == ("aws ran\n", True)


def test_programs_that_only_read_may_run(either_guard):
    code = """
        import os, subprocess
        os.system("ls missing 2>/dev/null")
        subprocess.run(["git", "-C", ".", "rev-parse", "HEAD"], capture_output=True)
        subprocess.run(["echo", "rm", "a>b"])
    """
    assert either_guard.print(code) == "rm a>b"


@pytest.mark.parametrize(
    ("line", "may_run"),
    [
        ("git -c a=b describe --dirty", True),
        ("git push", False),
        ("git -C status commit", False),
        ("nvidia-smi --query-gpu=name --format=csv", True),
        ("nvidia-smi topo -m", True),
        ("nvidia-smi -pl 100", False),
        ("nvidia-smi --gpu-reset", False),
        ("x86_64-linux-gnu-g++-12 -c a.cpp", True),
        ("scontrol show hostnames", True),
        ("scontrol requeue 7", False),
        ("shutdown now", False),
        (f"srun -N 2 {sys.executable} train.py", True),
        (f"srun --export=NONE {sys.executable} train.py", False),
        ("srun bash train.sh", False),
    ],
)
def test_some_programs_are_harmless_only_with_some_arguments(line, may_run):
    assert (find_objection(line.split()[0], line.split(), None, ()) is None) == may_run


def test_a_process_outside_the_job_gets_no_signal(guarded):
    code = """
        import os, signal, subprocess, sys
        (own := subprocess.Popen(["sleep", "60"])).terminate()
        print(own.wait(), flush=True)
        os.kill(int(sys.argv[1]), signal.SIGTERM)
    """
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        result = guarded.run(code, other.pid)
        assert other.poll() is None
    assert (result.stdout, "no part of the job" in result.explanation) == ("-15\n", True)


@pytest.mark.parametrize("prefix", ["export PYTHONPATH=.; {}", "env -i {}", "{} -I"])
def test_a_python_that_has_lost_the_variables_gets_the_hooks_all_the_same(guarded, prefix):
    line = prefix.format(sys.executable)
    assert guarded.shell(
        f"{line} -c 'import sys; print(\"_trainprof_inside\" in sys.modules)'"
    ) == ("True")


def test_a_python_without_hooks_is_ended_before_it_trains(guarded):
    paths = os.pathsep.join(sys.path)
    result = guarded.execute(["env", f"PYTHONPATH={paths}", "python", "-S", SCRIPTS / "plain.py"])
    assert "the profiler could not enter" in result.explanation


def test_the_command_gets_the_signal_handling_of_a_plain_start(guarded):
    line = "grep -E 'Sig(Ign|Blk)' /proc/self/status"
    assert guarded.shell(line) == subprocess.check_output(["bash", "-ec", line], text=True).strip()
