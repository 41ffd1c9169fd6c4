"""The programs that a guarded job may start. Any other needs `--allow PROGRAM`."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence

from .processes import PYTHON, Process


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile("|".join(names.split()))


# What these start in turn may run too, such as cc1plus or git-lfs.
_COMPILERS = _any_of(r"""
    (.+-)?(gcc|g\+\+|cc|c\+\+|cpp|clang|clang\+\+|gfortran|as|ld(\.\w+)?|ar|ranlib|objdump)(-[\d.]+)?
    nvcc ptxas(-\w+)? nvlink cuobjdump nvdisasm hipcc hipconfig icpx ccache llvm-\w+ xcrun
""")
_LAUNCHERS = _any_of("torchrun accelerate deepspeed fabric pyenv(-.+)? torch_shm_manager")
_READERS = _any_of(r"""
    arch basename cat cut date df dirname du echo expr false file free getconf getent [ef]?grep head
    hostname id ldconfig(\.real)? ldd ls lsb_release lscpu lspci md5sum nm nproc pgrep printenv
    ps pwd readelf readlink realpath seq sha\d+sum sleep stat stty sw_vers system_profiler tail
    test \[ tput tr true tty uname uptime wc which(\.debianutils)? whoami clear locale getopt printf
    fc-list fc-match kpsewhich ffprobe rocminfo rocm_agent_enumerator offload-arch amdgpu-arch
    nvidia-modprobe squeue sinfo ibstat ibv_devinfo wandb-(core|xpu|symon) gpu_stats
""")
# Under a supervisor these are harmless too: their writes are diverted, and what they start or
# connect to is checked in its turn.
_SUPERVISED = _any_of(r"""
    (ba|da|z|k)?sh env nice ionice nohup setsid stdbuf time timeout taskset numactl flock xargs
    xvfb-run Xvfb xauth xkbcomp mcookie uv conda (micro)?mamba pixi make gmake ninja cmake
    mpirun mpiexec(\.hydra)? orterun prterun prte orted hydra_pmi_proxy raylet gcs_server
    [gm]?awk sed sort uniq diff cmp tee find perl openssl jq
    chmod cp dd ln mkdir mkfifo mktemp mv rm rmdir touch truncate rsync
    tar (un)?zip g(un)?zip zcat pigz bzip2 xz zstd lz4
    ffmpeg(-.+)? sox flac sph2pipe espeak(-ng)? dot (pdf)?latex dvipng gs
""")
_GIT_READS = _any_of("""
    --version version blame branch cat-file check-ignore config describe diff diff-files diff-index
    for-each-ref log ls-files ls-tree merge-base name-rev remote rev-list rev-parse show show-ref
    status symbolic-ref tag
""")
_GIT_OPTIONS_WITH_VALUES = ("-C", "-c", "--git-dir", "--work-tree")
_GPU_QUERY = re.compile(
    r"-[LqidlxhfmB]|-lms|--(query|format|list|id|loop|show|json|version|help).*"
)
_SHEBANG_BYTES = 512
_GPU_TOOLS = ("nvidia-smi", "rocm-smi", "amd-smi")
_GPU_SETTERS = ("set", "reset", "mig", "drain", "clocks", "boost-slider", "power-hint")


def find_objection(
    path: str,
    words: Sequence[str],
    lineage: Sequence[Process] | None,
    allowed: Sequence[str],
    is_typed: bool = False,
) -> str | None:
    """Why the program may not start, if it may not.

    `lineage` is of the process that starts it, or None where no supervisor would confine it.
    `is_typed` says that it is the command that the user gave.
    """
    name = os.path.basename(path)
    names = {name, os.path.basename(os.path.realpath(path))}
    if not names.isdisjoint(map(os.path.basename, allowed)):
        return None
    if name == "srun":
        return _check_srun(words)
    if is_typed or any(_is_harmless(each, words[1:]) for each in names):
        return None
    if lineage is not None and _is_harmless_if_supervised(path, names, lineage, allowed):
        return None
    return (
        f"it was about to run {name}, which is not known to be harmless. To let it, add "
        f"--allow {name}"
    )


def is_trusted(lineage: Sequence[Process], allowed: Sequence[str]) -> bool:
    """Whether the process is, or works for, srun or a program that the user allowed."""
    trusted = {"srun", *map(os.path.basename, allowed)}
    for process in lineage:
        # A script's own name comes second, after its interpreter's.
        is_script = process.is_python or _SUPERVISED.fullmatch(process.program)
        names = {process.program, *map(os.path.basename, process.words[: 2 if is_script else 1])}
        if any(not _runs_anything(name) for name in names & trusted):
            return True
        if process.is_python:
            break
    return False


def _is_harmless(name: str, arguments: Sequence[str]) -> bool:
    if name == "git":
        return _GIT_READS.fullmatch(_find_git_command(arguments)) is not None
    if name in _GPU_TOOLS:
        flags = [each for each in arguments if each.startswith("-")]
        return all(map(_GPU_QUERY.fullmatch, flags)) and set(arguments).isdisjoint(_GPU_SETTERS)
    if name == "scontrol":
        return "show" in arguments[:2]
    if name == "sysctl":
        return not any("=" in each or each in ("-w", "-p") for each in arguments)
    known = (PYTHON, _COMPILERS, _LAUNCHERS, _READERS)
    return name.endswith(".py") or any(each.fullmatch(name) for each in known)


def _is_harmless_if_supervised(
    path: str, names: set[str], lineage: Sequence[Process], allowed: Sequence[str]
) -> bool:
    if any(_SUPERVISED.fullmatch(name) or name.endswith((".sh", ".bash")) for name in names):
        return True
    is_under_tool = any(x.program == "git" or _COMPILERS.fullmatch(x.program) for x in lineage)
    if is_under_tool or is_trusted(lineage, allowed):
        return True
    # Until a Python runs, one such as `yolo` is the job itself. After that, it may be `aws`.
    return not any(each.is_python for each in lineage) and runs_python(path)


def _runs_anything(name: str) -> bool:
    """Allowing a shell must not allow all that it runs."""
    return bool(PYTHON.fullmatch(name) or re.fullmatch(r"(ba|da|z|k)?sh|env|xargs", name))


def _find_git_command(arguments: Sequence[str]) -> str:
    words = iter(arguments)
    for word in words:
        if word in _GIT_OPTIONS_WITH_VALUES:
            next(words, None)
        elif not word.startswith("-") or word == "--version":
            return word
    return ""


def _check_srun(words: Sequence[str]) -> str | None:
    """Its tasks are no descendants of ours, so each has to confine itself, as only a Python can."""
    program = next(filter(None, map(shutil.which, words[1:])), None)
    options = " ".join(words) + " --export=" + os.environ.get("SLURM_EXPORT_ENV", "ALL")
    loses_variables = re.search(r"--export[= ](?!ALL\b)|--container", options)
    if program and runs_python(program) and not loses_variables:
        return None
    return (
        "srun was about to start tasks that the guard cannot follow. Have srun start Python "
        "itself, with all variables exported, or turn it round: srun trainprof run ..."
    )


def runs_python(path: str) -> bool:
    if PYTHON.fullmatch(os.path.basename(path)):
        return True
    try:
        with open(path, "rb") as file:
            head = file.read(_SHEBANG_BYTES)
    except OSError:
        return False
    # Where the interpreter's path is long, pip has sh start it from the second line.
    return re.match(rb"#![^\n]*(\n'''exec'[^\n]*)?python", head) is not None
