"""Runs each command of a JSON list in a forked child, so that torch is imported only once.

Writes the children's pids and exit codes to endings.json.
"""

import json
import multiprocessing
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  # The first optimizer would import it.


def run(script, *arguments):
    sys.path[0] = str(Path(script).parent)
    sys.argv[1:] = arguments
    runpy.run_path(script, run_name="__main__")


endings = []
for command in json.loads(sys.argv[1]):
    child = multiprocessing.get_context("fork").Process(target=run, args=command)
    child.start()
    child.join()
    endings.append((child.pid, child.exitcode))
Path("endings.json").write_text(json.dumps(endings))
