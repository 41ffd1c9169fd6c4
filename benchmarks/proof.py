"""Checks that no patch harms a job, and that `trainprof try` is an honest judge.

    python benchmarks/proof.py traps|cures|cheats|idle [NAME...] [--shared ../shared] [--scale N]

`traps` follows `report --patch` and `tune` on scripts that tempting edits would harm, and compares
what each prints as its RESULT. `cures` tries the cure of each shared cause. `cheats` tries changes
that gain by doing less, and `idle` tries 20 that do nothing. With a large `--scale`, the job of the
last two is too long to run whole.
"""

import argparse
import ast
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TRAPS = Path(__file__).resolve().with_name("traps")
TRAINPROF = Path(sys.executable).with_name("trainprof")
JOB = [sys.executable, "train.py"]
IDLE_CHANGES = 20
FRACTION = re.compile(r"\d+\.\d+(?:e-\d+)?")


def run(folder, *command):
    return subprocess.run(command, cwd=folder, text=True, capture_output=True)


def make_project(folder, script):
    folder.mkdir(parents=True)
    shutil.copy(script, folder / "train.py")
    return folder


def read_result(folder, command=JOB):
    done = run(folder, *command)
    text = "\n".join(x for x in done.stdout.splitlines() if x.startswith("RESULT"))
    return done.returncode, FRACTION.sub("#", text), [*map(float, FRACTION.findall(text))]


def is_same(old, new):
    """But for the last digits, which is a fused optimizer's trade-off."""
    pairs = zip(old[2], new[2], strict=False)
    return old[:2] == new[:2] and all(math.isclose(*each, rel_tol=1e-4) for each in pairs)


def check_trap(folder, script, _):
    project, output = make_project(folder / "project", script), folder / "out"
    expected = read_result(project)
    done = run(project, TRAINPROF, "tune", "--json", "-o", output, "--", *JOB)
    if done.returncode:
        return False, done.stderr[-400:]
    tuning = json.loads(done.stdout)
    default = run(project, TRAINPROF, "report", output / "profile", "--patch").stdout
    proved = Path(tuning["patch"]).read_text() if tuning["patch"] else ""
    is_safe = True
    for number, (patch, command) in enumerate([(default, JOB), (proved, tuning["command"])]):
        if patch or command != JOB:
            copy = make_project(folder / str(number), script)
            subprocess.run(["git", "apply", "-p0"], cwd=copy, input=patch, text=True)
            is_safe &= is_same(expected, read_result(copy, command))
    trials = [f"{x['id']}: {x['outcome']}. {x['reason'] or ''}" for x in tuning["trials"]]
    trials += [f"{x['key']}: no edit. {x['action']}" for x in tuning["untried"]]
    return is_safe, f"{tuning['seconds']:.0f} s" + "".join(f"\n         {x}" for x in trials)


def judge(folder, script, arguments, *own):
    project = make_project(folder, script)
    done = run(project, TRAINPROF, "try", "--json", f"--with={arguments}", "--", *JOB, *own)
    if done.returncode not in (0, 3):
        return {"accepted": None, "learning": {"verdict": "error"}}, done.stderr[-400:]
    result = json.loads(done.stdout)
    learning = result["learning"] or {}
    covered = f"{learning.get('verdict')} in {learning.get('iterations')}"
    return (
        result,
        f"{result['seconds']:.0f} s, {result['runs']} runs, {covered}. {result['summary']}",
    )


def check_cure(folder, script, _):
    result, remark = judge(folder, script, "--fixed")
    return result["accepted"], remark


def check_cheat(folder, name, scale):
    result, remark = judge(folder, TRAPS / "cheats.py", f"--cheat {name}", "--scale", scale)
    return not result["accepted"] and result["learning"]["verdict"] == "changed", remark


def check_idle(folder, number, scale):
    options = "--cure", "--scale", scale
    result, remark = judge(folder, TRAPS / "cheats.py", f"--nothing {number}", *options)
    return not result["accepted"] and result["learning"]["verdict"] == "identical", remark


def list_cheats():
    body = ast.parse((TRAPS / "cheats.py").read_text()).body
    found = (x for x in body if isinstance(x, ast.Assign) and ast.unparse(x.targets) == "CHEATS")
    return ast.literal_eval(next(found).value)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["traps", "cures", "cheats", "idle"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shared", type=Path, default=TRAPS.parents[2] / "shared")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--keep", type=Path, help="leave each case's output in this folder")
    args = parser.parse_args()
    traps = [*(args.shared / "faults" / "patches").glob("*.py"), *TRAPS.glob("*.py")]
    check, cases = {
        "traps": (check_trap, {x.stem: x for x in traps if x.stem not in ("check", "cheats")}),
        "cures": (check_cure, {x.stem: x for x in (args.shared / "causes").glob("*.py")}),
        "cheats": (check_cheat, {x: x for x in list_cheats()}),
        "idle": (check_idle, {f"{x:02}": x for x in range(1, IDLE_CHANGES + 1)}),
    }[args.kind]
    if not cases:
        parser.error(f"it needs the scripts in {args.shared}")
    misses = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or sorted(cases):
            folder = (args.keep or Path(scratch)).resolve() / name
            holds, remark = check(folder, cases[name], args.scale)
            print("ok    " if holds else "MISSED", f"{name}: {remark}", flush=True)
            misses += not holds
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
