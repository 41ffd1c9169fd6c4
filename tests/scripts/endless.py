"""Trains until a file called `finish` or `fail` appears in the working folder.

Writes its pid to `ready` once it has trained for longer than the profiler may hold its records.
"""

import os
import time
from itertools import count
from pathlib import Path

import torch
import toy

READY_AT = 30

model, loader, steps = toy.make_model(), toy.make_loader(10), count(1)
while not Path("finish").exists():
    for features, _ in loader:
        model(features).square().mean().backward()
        with torch.no_grad():  # An optimizer would take seconds to import torch's compiler.
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
        model.zero_grad()
        time.sleep(0.05)
        if next(steps) == READY_AT:
            Path("pid").write_text(str(os.getpid()))
            Path("pid").rename("ready")
        if Path("fail").exists():
            raise RuntimeError("the loss is not a number")
print(next(steps) - 1)
