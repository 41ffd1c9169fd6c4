"""Validation under `no_grad` with the model still in training mode."""

import torch
from common import Stopwatch, make_loader, make_model, start

args = start()
loaders = {"train": make_loader(args.iterations), "valid": make_loader(3)}
model, loss_fn = make_model(), torch.nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
valid_losses = []

watch = Stopwatch()
for n, (X, y) in enumerate(loaders["train"], 1):
    watch.lap("data", first=True)
    loss_fn(model(X), y).backward()
    optimizer.step()
    optimizer.zero_grad()
    watch.lap("compute")
    if n % 5 == 0:
        with torch.no_grad():
            valid_losses += [loss_fn(model(X), y).item() for X, y in loaders["valid"]]
        watch.lap("validation")
watch.save(args.truth)
