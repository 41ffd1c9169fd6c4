"""Previews slow scripts, and prints their findings beside the line at fault.

    python benchmarks/causes.py FOLDER [NAME...] [--fixed] [--keep DIR]

A script marks that line with `# here`, which is removed before it runs. With `--fixed` its cure is
previewed too.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TRAINPROF = Path(sys.executable).with_name("trainprof")
MARK = re.compile(r" +# here$", re.MULTILINE)


def preview(folder, source, *arguments):
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(MARK.sub("", source))
    job = sys.executable, "train.py", *arguments
    run = [TRAINPROF, "run", "--preview", "-o", "run", "--", *job]
    subprocess.run(run, cwd=folder, capture_output=True, check=False)
    report = subprocess.check_output([TRAINPROF, "report", "run", "--json"], cwd=folder)
    return json.loads(report)


def describe(report):
    for each in report["findings"]:
        gain = f"{each['speedup']['value']:.2f}x" if each["speedup"] else ""
        yield f"{each['id']} {each['where']} {gain}".strip()
    yield from (f"({x['id']})" for x in report["warnings"] if re.search("fault|audit", x["id"]))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--keep", type=Path, help="leave each run in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or sorted(each.stem for each in args.folder.glob("*.py")):
            source = (args.folder / f"{name}.py").read_text()
            folder = (args.keep or Path(scratch)).resolve() / name
            lines = [n for n, text in enumerate(source.splitlines(), 1) if MARK.search(text)]
            found = list(describe(preview(folder, source)))
            print(f"{name}, at fault in line {lines}: {'; '.join(found)}", flush=True)
            if args.fixed:
                cured = describe(preview(folder / "fixed", source, "--fixed"))
                print(f"    cured: {'; '.join(cured)}", flush=True)


if __name__ == "__main__":
    main()
