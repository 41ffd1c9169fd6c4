"""Runs `trainprof tune` on scripts whose answer is known, and checks it.

    python benchmarks/tune.py [CASE...] [--keep DIR]

`photos`, `transformers` and `lightning` also apply the patch and the command to a fresh copy, and
set the claimed gain against the script's own stopwatch. `io` needs workers, and `healthy` nothing.
Each takes up to 7 minutes. `guard` times what the file guard adds to a call.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from unittest import mock

from workloads import photo_loop

from trainprof.profiler.inside.settings import CaptureSettings
from trainprof.profiler.launch.command import environment_for
from trainprof.profiler.launch.guard import Guard

LOOPS = Path(__file__).resolve().with_name("tune_loops")
TRAINPROF = Path(sys.executable).with_name("trainprof")
PAIRS = 3

TIME_CALLS = """
import os, sys, timeit
open("written", "w").close()
for call in (lambda: open(sys.argv[1], "rb").close(), lambda: os.stat(sys.argv[1])):
    print(min(timeit.repeat(call, number=2000, repeat=7)) / 2000 * 1e6)
"""


def tune(folder, script, *arguments, data=None):
    """In a project of its own, with no flag of tune's but the output folder."""
    project = make_project(folder / "project", script, data)
    command = [sys.executable, script.name, *arguments]
    subprocess.run([TRAINPROF, "tune", "-o", folder / "out", *command], cwd=project, check=True)
    result = json.loads((folder / "out" / "tune.json").read_text())
    return result, {trial["id"] for trial in result["trials"] if trial["kept"]}


def make_project(folder, script, data):
    folder.mkdir()
    shutil.copy(script, folder)
    if data:
        shutil.copytree(data, folder / data.name)
    return folder


def follow(folder, result, stopwatch, script, *arguments, data=None):
    """Applies the patch to a fresh copy, and times the new command against the old, in turn."""
    if result["verdict"] != "faster":
        return {"a gain is proved": False}
    old, new = (make_project(folder / name, script, data) for name in ("old", "new"))
    if result["patch"]:
        subprocess.run(["git", "apply", "-p0", result["patch"]], cwd=new, check=True)
    command = [sys.executable, script.name, *arguments]
    real = median(stopwatch(command, old) / stopwatch(result["command"], new) for _ in range(PAIRS))
    claimed = result["speedup"]["value"]
    is_near = abs(real / claimed - 1) <= 0.15
    return {
        f"the stopwatch's {real:.2f}x is within 15% of tune's {claimed:.2f}x": is_near,
        f"{result['seconds']:.0f} s is within 5 minutes": result["seconds"] <= 300,
    }


def read_printed(command, folder):
    """The seconds after the tenth iteration, which the script prints last."""
    output = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
    return float(output.split()[-1])


def read_truth(command, folder):
    subprocess.check_output([*command, "--truth", "truth.json"], cwd=folder)
    return sum(sum(row.values()) for row in json.loads((folder / "truth.json").read_text())[10:])


def photos(folder):
    script, data = Path(photo_loop.__file__), photo_loop.make_photos(folder / "photos")
    result, kept = tune(folder, script, data.name, data=data)
    return {
        "the photos are resized in advance": "resize-offline" in kept,
        **follow(folder, result, read_truth, script, data.name, data=data),
    }


def transformers(folder):
    script = LOOPS / "padded_text.py"
    return follow(folder, tune(folder, script)[0], read_printed, script)


def lightning(folder):
    script = LOOPS / "lightning_images.py"
    return follow(folder, tune(folder, script)[0], read_printed, script)


def io(folder):
    _, kept = tune(folder, LOOPS / "waits_on_io.py")
    return {
        "workers are kept": "loader-workers" in kept,
        "no checkpoint is left behind": not (folder / "project" / "checkpoints").exists(),
    }


def healthy(folder):
    """With glibc's default allocator this loop has page faults to be rid of, so that is set up."""
    with mock.patch.dict(os.environ, MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**34)):
        result, kept = tune(folder, LOOPS / "healthy.py")
    return {f"nothing is kept ({result['verdict']})": not kept and not result["patch"]}


def guard(folder):
    command = [sys.executable, "-c", TIME_CALLS, __file__]
    plain = subprocess.check_output(command, cwd=folder)
    (launch := folder / "run" / "launches" / "1").mkdir(parents=True)
    with Guard().around(command, launch, {}) as (started, variables):
        env = environment_for(CaptureSettings(str(launch), os.getpid()), variables)
        guarded = subprocess.check_output(started, cwd=folder, env=env)
    for name, before, after in zip(("open", "stat"), plain.split(), guarded.split(), strict=True):
        print(f"{name}: {float(before):.1f} µs plain, {float(after):.1f} µs in a trial")
    return {}


def main():
    cases = {case.__name__: case for case in (photos, transformers, lightning, io, healthy, guard)}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(cases), metavar="|".join(cases))
    parser.add_argument("--keep", type=Path, help="leave each case's output in this folder")
    args = parser.parse_args()
    checks = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names:
            (folder := (args.keep or Path(scratch)).resolve() / name).mkdir(parents=True)
            found = cases[name](folder)
            checks |= {f"{name}: {claim}": holds for claim, holds in found.items()}
    for claim, holds in checks.items():
        print("ok    " if holds else "MISSED", claim)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
