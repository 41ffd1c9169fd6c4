"""`torch.compile` of the model, which is used for training and for validation."""

import torch
from common import Stopwatch, evaluate, make_loader, make_model, start

args = start()
train_loader, val_loader = make_loader(args.iterations), make_loader(3)
model = torch.compile(make_model(), backend="aot_eager")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=20)
results = []

watch = Stopwatch()
for inputs, labels in train_loader:
    watch.lap("data", first=True)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    watch.lap("compute")
    scheduler.step()
    watch.lap("other")
    if scheduler.last_epoch % 5 == 0:
        results.append(evaluate(model, val_loader))
        watch.lap("validation")
watch.save(args.truth)
