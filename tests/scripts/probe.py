"""Prints, as `topic: value` lines, all that a profiler might disturb, and exits with 7."""

import copy
import hashlib
import io
import logging
import pickle
import random
import signal
import sys
import warnings

import numpy as np
import sitecustomize
import torch
import toy

import profiler
import trainer


def show(topic, *values):
    print(f"{topic}:", *values)


def copy_model(model, inputs):
    saved = io.BytesIO()
    torch.save(model, saved)
    show("saved", hashlib.sha256(saved.getvalue()).hexdigest())
    show("attributes", sorted(vars(model)), sorted(vars(learner.optimizer)), sorted(vars(loader)))
    show("pickle", pickle.loads(pickle.dumps(model))(inputs).tolist())
    show("pickle", pickle.loads(pickle.dumps(learner.optimizer)).state_dict())
    show("pickle", pickle.loads(pickle.dumps(print)) is print)
    show("deepcopy", copy.deepcopy(model)(inputs).tolist())


class Talkative(torch.nn.Linear):
    say = print

    def forward(self, x):
        print("torchscript: print still compiles")
        return torch.nn.functional.linear(x, self.weight, self.bias)


def script_models(inputs):
    Talkative(1, 1).say("identity: a built-in kept in a class gets no self")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Newer versions of torch deprecate TorchScript.
        show("torchscript", torch.jit.script(Talkative(8, 2))(inputs).tolist())
        show("torchscript", torch.jit.trace(toy.make_model().eval(), inputs)(inputs).tolist())


show("identity", __name__, __file__, __spec__, sys.argv, sys.executable)
show("path", sys.path)
show("modules", trainer.OWNER, profiler.OWNER, sitecustomize.OWNER, sys.customized)

random.seed(0)
np.random.seed(0)
layout = "logging: %(filename)s %(funcName)s %(lineno)d %(message)s"
logging.basicConfig(stream=sys.stdout, format=layout)
learner, loader = toy.Learner(optimizer=torch.optim.Adam), toy.make_loader(5, shuffle=True)
scheduler = torch.optim.lr_scheduler.ExponentialLR(learner.optimizer, 0.9)

for epoch in range(4):  # Before and in the window, under the trace, and after both.
    for batch in loader:
        show("losses", learner.update(batch).hex())
        show("random", random.random(), np.random.rand(), torch.rand(1).item())
    scheduler.step()
    logging.warning("epoch %d scores %d", epoch, learner.score(loader))
    copy_model(learner.model, batch[0])
    show("signals", signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
script_models(batch[0])
sys.exit(7)
