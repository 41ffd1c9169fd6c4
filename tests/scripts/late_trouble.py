"""A job of 5 epochs, with the trouble that its argument names."""

import random
import sys
import time

import torch
from torch.utils.data import DataLoader

trouble, batches = sys.argv[1], int(sys.argv[2])
print("drew", random.getrandbits(64), flush=True)
model = torch.nn.Linear(2, 1)
for epoch in range(5):
    for batch in DataLoader(torch.ones(batches, 2)):
        model(batch).sum().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
                weight.grad = None
    scores = {}
    with torch.no_grad():
        for index, batch in enumerate(DataLoader(torch.ones(60 if epoch == 1 else 2, 2))):
            scores[index] = model(batch)
            time.sleep(0.01)
    if trouble == "minds-cuts" and epoch == 1:
        assert len(scores) == 60
    if trouble == "fails" and epoch == 3:
        model(torch.ones(3))
    torch.save(model.state_dict(), "last.pt")
