"""Recognises a command as one node or task of a larger job, whose others share its run folder."""

import contextlib
import os
import platform
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from ..inside.hiding.known import is_number
from ..store.folder import list_launches
from ..store.records import ClusterJob

_MOST_WAIT_SECONDS = 20.0
# An entry of Accelerate's config file, in YAML or JSON.
_CONFIG_ENTRY = re.compile(
    r"""\b(num_machines|machine_rank|main_process_port)["']?\s*:\s*["']?(\d+)"""
)


def find_job(command: list[str], variables: Mapping[str, str] = os.environ) -> ClusterJob | None:
    line = " ".join(command)
    # The command may set some itself, as `env PET_NNODES=2 torchrun` does.
    variables = {**variables, **dict(re.findall(r"(?<!\S)([A-Z_]+)=(\S+)", line))}
    settings = _read_settings(line, variables)
    node = _read_first(settings, "node_rank", "machine_rank")
    mpi_rank = _read_first(variables, "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")

    if slurm := variables.get("SLURM_JOB_ID"):
        # Under mpirun, the ranks of a node share one SLURM_PROCID.
        member = ".".join(filter(None, [variables.get("SLURM_PROCID", "0"), node, mpi_rank]))
        return ClusterJob(f"slurm-{slurm}", variables.get("SLURM_RESTART_COUNT", "0"), member)
    nodes = _read_first(settings, "nnodes", "nnode", "num_machines")
    # To a script of its own, --num_nodes may be the size of a graph.
    if "deepspeed" in line or "NODE_RANK" in variables:
        nodes = nodes or settings.get("num_nodes", "")
    # With --no_ssh, DeepSpeed is started on each node, and may count them in its hostfile.
    if nodes not in ("", "1", "1:1") or re.search(r"--no_ssh\b", line):
        name = _read_first(settings, "rdzv_id", "master_port", "main_process_port")
        member = mpi_rank or _read_first(variables, "RANK", "NODE_RANK")
        return ClusterJob(
            f"nodes-{name}", "", ".".join(filter(None, [node, member])) or platform.node()
        )
    if variables.get("WORLD_SIZE", "1") != "1":
        member = _read_first(variables, "RANK", "NODE_RANK") or mpi_rank or platform.node()
        return ClusterJob(f"ranks-{variables.get('MASTER_PORT', '')}", "", member)
    if mpi_rank and _read_first(variables, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE") != "1":
        return ClusterJob(f"mpi-{variables.get('PMIX_NAMESPACE', '')}", "", mpi_rank)
    return None


def _read_settings(line: str, variables: Mapping[str, str]) -> dict[str, str]:
    """A launcher's flags, over torchrun's PET_ variables and Accelerate's config file."""
    # Of two flags with one name, the first is the launcher's and the second the script's.
    found = reversed(re.findall(r"--(?:trainer\.)?([\w-]+)[= ]+(?!-)(\S+)", line))
    flags = {name.replace("-", "_"): value for name, value in found}
    settings = {name[4:].lower(): variables[name] for name in variables if name.startswith("PET_")}
    if re.search(r"accelerate(\.commands\.|[ -])launch", line):
        cache = variables.get("XDG_CACHE_HOME", "~/.cache")
        home = variables.get("HF_HOME", f"{cache}/huggingface")
        path = flags.get("config_file", f"{home}/accelerate/default_config.yaml")
        with contextlib.suppress(OSError):
            text = Path(os.path.expanduser(path)).read_text(errors="replace")
            settings |= _CONFIG_ENTRY.findall(re.sub("#.*", "", text))
    return settings | flags


def _read_first(values: Mapping[str, str], *names: str) -> str:
    """The first value that is set. It gets stored, so text is replaced by a short checksum."""
    value = next(filter(None, map(values.get, names)), "")
    is_plain = all(not part or is_number(part) for part in value.split(":"))
    return value if is_plain else f"#{zlib.crc32(os.fsencode(value)) & 0xFFFF:04x}"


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
        repeat = launches.pop(own.name).repeat
        siblings = {name: each for name, each in launches.items() if each.repeat == repeat}
        if any(name < own.name for name in siblings):
            return False
        if all(each.ended_ns for each in siblings.values()) or time.monotonic() > deadline:
            return True
        time.sleep(0.2)
