"""Validation in training mode with gradients on: only the missing update tells it apart."""

import torch
from common import Stopwatch, make_loader, make_model, start

args = start()
train_loader = make_loader(5, shuffle=True)
test_loader = make_loader(3)
net = make_model()
sgd = torch.optim.SGD(net.parameters(), lr=0.01)
done, correct = 0, []

watch = Stopwatch()
while done < args.iterations:
    for data, target in train_loader:
        watch.lap("data", first=True)
        sgd.zero_grad()
        output = net(data)
        torch.nn.functional.cross_entropy(output, target).backward()
        sgd.step()
        watch.lap("compute")
        done += 1
        if done == args.iterations:
            break
    for data, target in test_loader:
        output = net(data)
        correct.append(output.argmax(1).eq(target).sum().item())
    watch.lap("validation")
watch.save(args.truth)
