"""Recognises a command as one node or task of a larger job, whose others share its run folder."""

import os
import platform
import re
import time
from collections.abc import Mapping
from pathlib import Path

from ..store.folder import list_launches
from ..store.records import Job

_MOST_WAIT_SECONDS = 20.0


def find_job(command: list[str], variables: Mapping[str, str] = os.environ) -> Job | None:
    line = " ".join(command)

    def flag(name: str) -> str:
        found = re.search(rf"--{name.replace('-', '[-_]')}[= ](\S+)", line)
        return found[1] if found else ""

    if slurm := variables.get("SLURM_JOB_ID"):
        member = variables.get("SLURM_PROCID", "0") + flag("node-rank")
        return Job(f"slurm-{slurm}", variables.get("SLURM_RESTART_COUNT", "0"), member)
    if (flag("nnodes") or flag("num-machines") or "1") not in ("1", "1:1"):
        name = flag("rdzv-id") or flag("master-port") or flag("main-process-port")
        member = flag("node-rank") or flag("machine-rank") or platform.node()
        return Job(f"nodes-{name}", "", member)
    if variables.get("WORLD_SIZE", "1") != "1":
        member = variables.get("RANK") or variables.get("NODE_RANK") or platform.node()
        return Job(f"ranks-{variables.get('MASTER_PORT', '')}", "", member)
    return None


def name_shared_folder(variables: Mapping[str, str] = os.environ) -> str | None:
    """With no -o, the tasks of one `srun` still have to choose the same folder."""
    if variables.get("SLURM_STEP_NUM_TASKS", "1") == "1":
        return None
    return f"slurm-{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"


def await_siblings(run: Path, own: Path) -> bool:
    """Whether this launch is the one to write the report. If so, first let the others finish."""
    deadline = time.monotonic() + _MOST_WAIT_SECONDS
    while True:
        launches = {path.name: launch for path, launch in list_launches(run).items()}
        siblings = {
            n: each for n, each in launches.items() if each.repeat == launches[own.name].repeat
        }
        if own.name != min(siblings):
            return False
        if (
            all(each.ended_ns for n, each in siblings.items() if n != own.name)
            or time.monotonic() > deadline
        ):
            return True
        time.sleep(0.2)
