"""Closures: LBFGS runs forward and backward several times inside one `step()`."""

from functools import partial

import torch
from common import Stopwatch, evaluate, make_loader, make_model, start


def closure(inputs, targets):
    optimizer.zero_grad()
    loss = criterion(model(inputs), targets)
    loss.backward()
    return loss


args = start()
train_loader, val_loader = make_loader(args.iterations), make_loader(3)
model, criterion = make_model(width=192), torch.nn.CrossEntropyLoss(label_smoothing=0.1)
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.05, max_iter=3, history_size=4)
scores = []

watch = Stopwatch()
for step, batch in enumerate(train_loader, 1):
    watch.lap("data", first=True)
    optimizer.step(partial(closure, *batch))
    watch.lap("compute")
    if step % 5 == 0:
        scores.append(evaluate(model, val_loader))
        watch.lap("validation")
watch.save(args.truth)
