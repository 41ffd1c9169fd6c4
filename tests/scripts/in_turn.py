"""`in_turn.py ITERATIONS LOOP...` runs each loop in a forked child, to import torch only once.

A loop's stopwatch goes to NAME.json. Prints each loop's name, pid and exit code.
"""

import multiprocessing
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  # The first optimizer would import it.


def run(loop):
    sys.path[0] = str(loop.parent)
    sys.argv[1:] = ["--iterations", sys.argv[1], "--truth", f"{loop.stem}.json"]
    runpy.run_path(str(loop), run_name="__main__")


for loop in map(Path, sys.argv[2:]):
    child = multiprocessing.get_context("fork").Process(target=run, args=[loop])
    child.start()
    child.join()
    print("ended", loop.stem, child.pid, child.exitcode, flush=True)
