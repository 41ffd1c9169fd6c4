"""Its log steps a schedule, its save tests the rank, and it keeps outputs to train on them."""

import json
import logging
import time

import torch


class Slow(logging.Handler):
    def emit(self, record):
        time.sleep(0.03)

    def __reduce__(self):
        time.sleep(0.03)
        return dict, ()


log, rank, history = logging.Logger("entangled"), 0, []
log.addHandler(Slow())
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
for step in range(24):
    outputs = []
    for x in torch.randn(2, 4, 8):
        output = model(x)
        outputs.append(output)
    joined = torch.cat(outputs)
    loss = joined.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history.append(loss)
    if step % 2 == 0:
        schedule.step()
        log.info("step %d", step)
    if rank % 2 == 0 and step % 2 == 0:
        torch.save(Slow(), "state.pt")
print(json.dumps({"loss": loss.item()}))
