"""Trains until a file called `finish` or `fail` appears in the working folder.

Writes its pid to `ready` once it has trained for longer than the profiler may hold its records.
"""

import os
import time
from itertools import count
from pathlib import Path

import toy

READY_AT = 50

learner, loader, steps = toy.Learner(), toy.make_loader(10), count(1)
while not Path("finish").exists():
    for batch in loader:
        learner.update(batch)
        time.sleep(0.05)
        if next(steps) == READY_AT:
            Path("pid").write_text(str(os.getpid()))
            Path("pid").rename("ready")
        if Path("fail").exists():
            raise RuntimeError("the loss is not a number")
print(next(steps) - 1)
