"""Forked loader workers, which are started anew for every epoch and every validation."""

import torch
from common import Stopwatch, evaluate, make_loader, make_model, start

args = start()
workers = {"num_workers": 2, "multiprocessing_context": "fork"}
train_loader, val_loader = make_loader(20, takes=24, **workers), make_loader(2, **workers)
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
global_step, accuracies = 0, []

watch = Stopwatch()
while global_step < args.iterations:
    for spectra, pitches in train_loader:
        watch.lap("data", first=True)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(spectra), pitches).backward()
        optimizer.step()
        global_step += 1
        watch.lap("compute")
        if global_step % 20 == 5:
            accuracies.append(evaluate(model, val_loader))
            watch.lap("validation")
        if global_step == args.iterations:
            break
watch.save(args.truth)
