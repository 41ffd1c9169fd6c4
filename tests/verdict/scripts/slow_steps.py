"""An unseeded loop that sleeps in its checkpoints, and rotates the last one as savers do."""

import argparse
import os
import time

import torch

SAVE_EVERY = 1  # iterations


class Slow:
    def __reduce__(self):
        time.sleep(0.06)
        return int, ()


def save():
    torch.save(Slow(), "checkpoints/new.tmp")
    os.unlink("checkpoints/last.pt")
    os.rename("checkpoints/new.tmp", "checkpoints/last.pt")


argparse.ArgumentParser().parse_args()
assert os.listdir("checkpoints") == ["last.pt"]
with open("checkpoints/last.pt") as file:
    assert file.read() == "a week of training", "resumed from a trial"

model = torch.nn.Linear(4, 1)
for step in range(1, 11):
    model(torch.randn(4, 4)).square().mean().backward()
    time.sleep(0.003)
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
    model.zero_grad()
    if step % SAVE_EVERY == 0:
        save()
