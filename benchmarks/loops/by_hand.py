"""No optimizer: the weights are updated by hand under `no_grad`."""

import torch
from common import Stopwatch, make_loader, make_model, measure_weights, start

args = start()
train_dl, net = make_loader(args.iterations), make_model()
learning_rate, history = 0.01, []

watch = Stopwatch()
for xb, yb in train_dl:
    watch.lap("data", first=True)
    torch.nn.functional.cross_entropy(net(xb), yb).backward()
    with torch.no_grad():
        for p in net.parameters():
            p -= learning_rate * p.grad
        net.zero_grad()
    watch.lap("compute")
    history.append(measure_weights(net))
    watch.lap("other")
watch.save(args.truth)
