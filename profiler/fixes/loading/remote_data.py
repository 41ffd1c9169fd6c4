"""Loading mostly waits for slow or remote storage."""

import os
import re
import shlex
from collections.abc import Iterator

from ... import units
from ...analysis.memory.footprints import read_in_window
from ..common.case import Case
from ..common.effects import Estimate, chain, sum_by_key, sum_seconds
from ..common.loaders import LoaderUse
from ..fix import Change, Fix
from ..prediction import is_worthwhile
from .overlap import describe_waits, measure_blocked_share, reduce_loading
from .resize_offline import list_data_folders

_LEAST_BLOCKED = 0.5  # of loading
_LEAST_SPEEDUP = 1.1
_NETWORKS = ("nfs", "cifs", "smb", "fuse", "lustre", "ceph", "gpfs", "beegfs", "9p", "virtiofs")
_CLIENTS = re.compile(r"/(http|urllib3?|requests|httpx|botocore|fsspec|google/cloud|azure)/")
_LOCAL_WAIT = Estimate(0.02, 0.2, 0.0)  # the share of the waiting that a local disk leaves


def detect(case: Case) -> Iterator[Change]:
    blocked = [(loader, measure_blocked_share(case, loader) or 0.0) for loader in case.loaders]
    slow = [(loader, share) for loader, share in blocked if share >= _LEAST_BLOCKED]
    effect = chain(
        [reduce_loading(loader, _estimate_kept_if_local(loader, share)) for loader, share in slow]
    )
    if not slow or not is_worthwhile(case, effect, _LEAST_SPEEDUP):
        return
    loader, share = slow[0]
    evidence = describe_waits(case, [each for each, _ in slow])
    evidence += f" {share:.0%} of it is waiting, not work."
    if loader.file_system and loader.file_system.startswith(_NETWORKS):
        evidence += f" The data lies on a {loader.file_system} mount."
    elif read := read_in_window(case.measured, case.usage):
        evidence += f" The window read {units.size(read)} from storage."
    roots = list(dict.fromkeys(each.dataset.root for each, _ in slow if each.dataset.root))
    folders = list_data_folders(case, roots)
    commands = [["cp", "-r", folder, "/tmp/"] for folder in folders]
    if any(each.dataset.files for each, _ in slow):  # They are images.
        commands = [
            ["trainprof", "prepare", x, "-o", f"/tmp/{os.path.basename(x)}"] for x in folders
        ]
    yield Change(
        title="Reads wait on slow or remote storage",
        place=case.hottest_frame(loader.samples) or loader.opened,
        evidence=evidence,
        action="Copy the data to a fast local disk before training.",
        snippet="\n".join([*map(shlex.join, commands), "# Then read from the copy."]),
        trade_off="The copy takes local space, and one pass over the data on each new machine.",
        params={"roots": roots},
        effect=effect,
    )


def _estimate_kept_if_local(loader: LoaderUse, blocked: float) -> Estimate:
    """The share of loading that is left without the waiting and a network client's work."""
    sampled = sum_seconds(loader.samples) or 1.0
    in_client = sum_seconds(
        x for x in loader.samples if any(_CLIENTS.search(y[0]) for y in x.stack)
    )
    lines = sum_by_key((sample.stack[-1:], sample.seconds) for sample in loader.samples)
    # Most of loading is waiting, so a line that holds more than that is the call that waits.
    in_call = max(lines.values(), default=0.0)
    gone = max(blocked, in_client / sampled, in_call / sampled), blocked, 1.0
    return Estimate(*(1 - x * (1 - left) for x, left in zip(gone, _LOCAL_WAIT, strict=True)))


FIX = Fix("remote-data", "data on a local disk", "data", detect)
