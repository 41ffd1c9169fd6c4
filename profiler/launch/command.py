"""Checks the user's command, and prepares the environment that brings capture into it."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from ..errors import ProfilerError
from ..inside.protocol import HOOKS_FOLDER
from ..inside.settings import VARIABLE, CaptureSettings


def resolve_command(command: list[str]) -> list[str]:
    """The command to execute. `train.py ARGS` runs with the Python that the shell would use."""
    program = command[0]
    if program.endswith(".py") and not shutil.which(program):
        command = [_users_python(), *command]
    elif shutil.which(program) is None:
        hint = "Check its name and PATH" if " " not in program else "Give it without quotes"
        raise ProfilerError(f"Cannot find the command {program!r}. {hint}.")
    if re.fullmatch(r"python[\d.]*", Path(command[0]).name):
        _check_python_arguments(command[1:])
    return command


def environment_for(settings: CaptureSettings, variables: Mapping[str, str]) -> dict[str, str]:
    environment = {**os.environ, **variables, VARIABLE: settings.encode()}
    path = [HOOKS_FOLDER, *filter(None, [environment.get("PYTHONPATH")])]
    return {**environment, "PYTHONPATH": os.pathsep.join(path)}


def keep_hooks(command: list[str]) -> list[str]:
    """The command, changed so that `env PYTHONPATH=...` in it does not drop the hooks."""
    count, start = count_env_words(command), "PYTHONPATH="
    hooked = [
        start + HOOKS_FOLDER + os.pathsep + word[len(start) :] if word.startswith(start) else word
        for word in command[:count]
    ]
    return hooked + command[count:]


def count_env_words(command: list[str]) -> int:
    """The leading words that only set variables, as in `env A=1 python`."""
    return len([*takewhile(lambda word: "=" in word or Path(word).name == "env", command)])


def _users_python() -> str:
    """The active environment's Python, else our own if it has torch, else the one on PATH."""
    is_active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    on_path = shutil.which("python") or shutil.which("python3")
    return on_path if on_path and (is_active or not find_spec("torch")) else sys.executable


def _check_python_arguments(arguments: list[str]) -> None:
    for argument in arguments:
        if not re.fullmatch(r"-[bBdEIOqsSuvP]+", argument):
            if argument.endswith(".py") and not os.path.exists(argument):
                raise ProfilerError(f"Cannot find the script {argument!r}. Check its path.")
            return
        if flag := re.search("[IES]", argument):
            raise ProfilerError(
                f"Python's -{flag[0]} flag keeps the profiler out. Drop it, or use "
                "trainprof.profiler.profile() in the script."
            )
