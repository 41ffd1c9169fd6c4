"""Guards its loop in every way that a script can. Each guard that runs leaves a `ran-*` file."""

import atexit
import signal
import time
from pathlib import Path

import toy


def leave_mark(name):
    Path(f"ran-{name}").touch()


atexit.register(leave_mark, "atexit")
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda caught, _: leave_mark(signal.Signals(caught).name))

learner = toy.Learner()
loader = toy.make_loader(200, num_workers=2, multiprocessing_context="fork")
try:
    batches = iter(loader)
    for step in range(1, len(loader) + 1):
        try:
            learner.update(next(batches))
            print(step)  # Far too little to fill the buffer of a piped stdout.
            time.sleep(0.05)
        except:  # noqa: E722
            leave_mark("except")
finally:
    leave_mark("finally")
