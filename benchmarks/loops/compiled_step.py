"""`torch.compile` of the whole step: forward, backward and the optimizer."""

import torch
from common import Stopwatch, make_loader, make_model, measure_weights, start


@torch.compile(backend="aot_eager")
def train_step(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


args = start()
loader, model = make_loader(args.iterations), make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
log = []

watch = Stopwatch()
for x, y in loader:
    watch.lap("data", first=True)
    loss = train_step(model, optimizer, x, y)
    watch.lap("compute")
    log.append((loss.item(), measure_weights(model)))
    watch.lap("other")
watch.save(args.truth)
