"""Uses the Python API several times in one process, as a notebook does, and prints JSON notes."""

import builtins
import json
import logging
import signal
import sys
import threading
import traceback
from pathlib import Path

import matplotlib.figure
import psutil
import torch
import toy
import tqdm
from torch.utils.data import dataloader

from trainprof.profiler import profile

MODULES = (builtins, torch, torch.autograd, torch.serialization, torch.nn.modules.module)
CLASSES = (
    torch.Tensor,
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.SGD,
    dataloader.DataLoader,
    dataloader._BaseDataLoaderIter,
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
    logging.Handler,
    logging.Logger,
    matplotlib.figure.Figure,
    tqdm.tqdm,
)
SETTINGS = {"window": "2:8", "trace": False}


def take_snapshot():
    state = {
        f"{getattr(owner, '__name__', type(owner))}.{name}": value
        for owner in (*MODULES, *CLASSES, learner.model, learner.optimizer)
        for name, value in vars(owner).items()
        if not isinstance(value, type(sys))  # Importing a submodule adds it to its parent.
    }
    state["import hooks"] = [f for f in sys.meta_path if "trainprof" in type(f).__module__]
    wrapped_in_place = torch.nn.Module.__call__, torch.optim.SGD.step, torch.autograd.backward
    state["code"] = [each.__code__ for each in wrapped_in_place]
    state["interpreter"] = [sys.stdout, sys.stderr, sys.excepthook, sys.getprofile()]
    state["signals"] = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
    state["threads"] = threading.enumerate()
    state["children"] = psutil.Process().children()
    state["tracing"] = torch.autograd._profiler_enabled()
    return state


def list_changes():
    after = take_snapshot()
    changed = {name for name in before if name in after and before[name] is not after[name]}
    changed = {name for name in changed if before[name] != after[name]}
    return sorted(changed | (before.keys() ^ after.keys()))


def train(batches):
    for batch in toy.make_loader(batches):
        learner.update(batch)
        updates.append(1)


learner, updates, notes = toy.Learner(), [], {"changes": {}}
train(1)  # torch patches a few things itself on first use.
before = take_snapshot()

with profile("automatic", window="2:8") as run:
    train(5)
    learner.score(toy.make_loader(2))
    late_optimizer = torch.optim.Adam(learner.model.parameters())
    train(15)
notes["report"] = run.report is not None
notes["files"] = sorted(path.name for path in Path("automatic").iterdir())
notes["changes"]["automatic"] = list_changes()
late_optimizer.step(lambda: notes.update(callers=[f.filename for f in traceback.extract_stack()]))

with profile("marked", **SETTINGS) as run:
    for _ in range(10):
        with run.phase("data"):
            batch = torch.randn(4, 8), torch.randint(2, (4,))
        for _ in range(3):
            learner.update(batch)
        with run.phase("checkpoint"):
            learner.model.state_dict()
        run.step()
notes["changes"]["marked"] = list_changes()

updates.clear()
with profile("stopped", stop=True, **SETTINGS):
    train(100)
    notes["reached the block's end"] = True
notes["updates before the stop"] = len(updates)
notes["changes"]["stopped"] = list_changes()

try:
    with profile("failed", **SETTINGS):
        train(5)
        raise KeyError("the user's own")
except KeyError as error:
    notes["caught"] = error.args[0]
notes["changes"]["failed"] = list_changes()

print(json.dumps(notes))
