"""The next batch is fetched between this one's forward and its backward."""

import torch
from common import Stopwatch, make_loader, make_model, measure_weights, start

args = start()
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loader = make_loader(args.iterations)
records = []

watch = Stopwatch()
stream = iter(loader)
batch = next(stream)
watch.lap("data", first=True)
while batch is not None:
    loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
    # Its batch is already here, so every later iteration begins with its forward.
    watch.lap("compute", first=bool(records))
    batch = next(stream, None)
    watch.lap("data")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    watch.lap("compute")
    records.append(measure_weights(model))
    watch.lap("other")
watch.save(args.truth)
