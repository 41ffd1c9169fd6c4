"""Accelerate, whose loader reads a batch ahead and whose optimizer skips while it accumulates."""

import torch
from accelerate import Accelerator
from common import Stopwatch, evaluate, make_loader, make_model, start

ACCUMULATED = 2

args = start()
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED)
model = make_model()
model, optimizer, loader, held_out = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=0.01),
    make_loader(ACCUMULATED * args.iterations + 1),
    make_loader(6),
)

watch = Stopwatch()
for index, (x, y) in zip(range(ACCUMULATED * args.iterations), loader, strict=False):
    watch.lap("data", first=index % ACCUMULATED == 0)
    with accelerator.accumulate(model):
        accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
    watch.lap("compute")
    if (index + 1) % (2 * ACCUMULATED) == 0:
        evaluate(model, held_out)
        watch.lap("validation")
watch.save(args.truth)
