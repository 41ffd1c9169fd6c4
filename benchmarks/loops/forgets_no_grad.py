"""One function for both passes, which switches to eval mode but leaves gradients on."""

import torch
from common import Stopwatch, make_loader, make_model, start


def run_batch(batch, training):
    model.train(training)
    loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
    if training:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


args = start()
train_batches, dev_batches = make_loader(args.iterations), make_loader(3)
model = make_model()
optimizer = torch.optim.Adagrad(model.parameters(), lr=1e-3)
dev_losses = {}

watch = Stopwatch()
for step, train_batch in enumerate(train_batches, 1):
    watch.lap("data", first=True)
    run_batch(train_batch, training=True)
    watch.lap("compute")
    if step % 5 == 0:
        dev_losses[step] = sum(run_batch(batch, training=False) for batch in dev_batches)
        watch.lap("validation")
watch.save(args.truth)
