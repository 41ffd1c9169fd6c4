"""Loading that waits on slow or remote storage."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from ... import units
from ...analysis.memory.footprints import read_in_window
from ...inside.protocol import Stack
from ..common.case import Case
from ..common.effects import Estimate, chain
from ..common.images import list_data_folders
from ..common.loaders import LoaderUse
from ..common.overlap import describe_waits, lighten, measure_blocked_share
from ..fix import Change, Fix
from ..prediction import is_worthwhile

_DOMINANT = 0.5
_NETWORKS = ("nfs", "cifs", "smb", "fuse", "lustre", "ceph", "gpfs", "beegfs", "9p", "virtiofs")
_CLIENTS = re.compile(r"/(http|urllib3?|requests|httpx|botocore|fsspec|google/cloud|azure)/")
_LOCAL_WAIT = Estimate(0.02, 0.2, 0.0)


def detect(case: Case) -> Iterator[Change]:
    blocked = [(loader, measure_blocked_share(case, loader) or 0.0) for loader in case.loaders]
    slow = [(loader, share) for loader, share in blocked if share >= _DOMINANT]
    effect = chain([lighten(loader, _keep_if_local(loader, share)) for loader, share in slow])
    if not slow or not is_worthwhile(case, effect, least=1.1):
        return
    loader, share = slow[0]
    evidence = describe_waits(case, [each for each, _ in slow])
    evidence += f" {share:.0%} of it is waiting, not work."
    if loader.file_system and loader.file_system.startswith(_NETWORKS):
        evidence += f" The data lies on a {loader.file_system} mount."
    elif read := read_in_window(case.measured, case.usage):
        evidence += f" The window read {units.size(read)} from storage."
    roots = list(dict.fromkeys(each.dataset.root for each, _ in slow if each.dataset.root))
    commands = [
        f"trainprof prepare {shlex.quote(folder)} -o "
        + shlex.quote(f"/tmp/{os.path.basename(folder)}")
        for folder in list_data_folders(case, roots)
    ]
    is_images = any(each.dataset.files for each, _ in slow)
    copy = [f"cp -r {shlex.quote(folder)} /tmp/" for folder in list_data_folders(case, roots)]
    yield Change(
        title="Reads wait on slow or remote storage",
        place=case.hottest_frame(loader.samples) or loader.opened,
        evidence=evidence,
        action="Copy the data to a fast local disk before training.",
        snippet="\n".join([*(commands if is_images else copy), "# Then read from the copy."]),
        trade_off="The copy takes local space, and one pass over the data on each new machine.",
        params={"roots": roots},
        effect=effect,
    )


def _keep_if_local(loader: LoaderUse, blocked: float) -> Estimate:
    """The waiting goes, and with it a network client's work, system calls and waking up.

    At best, nothing else was there.
    """
    sampled = sum(sample.seconds for sample in loader.samples) or 1.0
    in_client = sum(
        sample.seconds
        for sample in loader.samples
        if any(_CLIENTS.search(file) for file, _, _ in sample.stack)
    )
    lines: dict[Stack, float] = defaultdict(float)
    for sample in loader.samples:
        lines[sample.stack[-1:]] += sample.seconds
    # Most of loading is waiting, so a line that holds more than that is the call that waits.
    in_call = max(lines.values(), default=0.0)
    gone = max(blocked, in_client / sampled, in_call / sampled), blocked, 1.0
    return Estimate(*(1 - x * (1 - left) for x, left in zip(gone, _LOCAL_WAIT, strict=True)))


FIX = Fix("remote-data", "data on a local disk", "data", detect)
