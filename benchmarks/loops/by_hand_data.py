"""Updates through `p.data`, which bump no version counter, beside an optimizer that never steps."""

import torch
from common import Stopwatch, evaluate, make_loader, make_model, start

args = start()
trainloader, testloader = make_loader(args.iterations), make_loader(2)
net = make_model()
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
loss_fn = torch.nn.CrossEntropyLoss()
best = 0

watch = Stopwatch()
for i, data in enumerate(trainloader):
    watch.lap("data", first=True)
    loss = loss_fn(net(data[0]), data[1])
    loss.backward()
    for p in net.parameters():
        p.data -= 0.01 * p.grad.data
        p.grad.data.zero_()
    watch.lap("compute")
    if i % 5 == 4:
        best = max(best, evaluate(net, testloader))
        watch.lap("validation")
watch.save(args.truth)
