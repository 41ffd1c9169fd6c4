"""An unseeded loop that sleeps in its checkpoints, and rotates the last one as savers do."""

import argparse
import os
import time

import torch
from torch.utils.data import DataLoader


class Slow:
    def __reduce__(self):
        time.sleep(0.4)
        return int, ()


parser = argparse.ArgumentParser()
parser.add_argument("--save-every", type=int, default=1)
args = parser.parse_args()
assert os.listdir("checkpoints") == ["last.pt"]
with open("checkpoints/last.pt") as file:
    assert file.read() == "a week of training", "resumed from a trial"

model = torch.nn.Linear(4, 1)
for step, batch in enumerate(DataLoader(torch.randn(400, 4), 4), 1):
    model(batch).square().mean().backward()
    time.sleep(0.02)
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
    model.zero_grad()
    if step % args.save_every == 0:
        torch.save(Slow(), "checkpoints/new.tmp")
        os.unlink("checkpoints/last.pt")
        os.rename("checkpoints/new.tmp", "checkpoints/last.pt")
