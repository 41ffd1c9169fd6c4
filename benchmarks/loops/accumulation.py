"""Gradient accumulation: two micro-batches make one update."""

import torch
import torch.nn.functional as F
from common import Stopwatch, make_loader, make_model, measure_weights, start

MICRO_BATCHES = 2

args = start()
loader = make_loader(args.iterations * MICRO_BATCHES, shuffle=True)
model = make_model(width=512)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
quartiles = []

watch = Stopwatch()
for i, (x, y) in enumerate(loader):
    watch.lap("data", first=i % MICRO_BATCHES == 0)
    (F.cross_entropy(model(x), y) / MICRO_BATCHES).backward()
    watch.lap("compute")
    if (i + 1) % MICRO_BATCHES == 0:
        optimizer.step()
        optimizer.zero_grad()
        watch.lap("compute")
        quartiles.append(measure_weights(model))
        watch.lap("other")
watch.save(args.truth)
