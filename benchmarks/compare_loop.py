"""A CPU-bound loop in which one phase can be given extra work. For compare_noise.py.

With `--slow PHASE`, that phase multiplies matrices for long enough to add `--by` to the time of an
iteration. The weights are updated by hand, as importing an optimizer would double each run's time.
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH, VALIDATE_EVERY = 16, 10

parser = argparse.ArgumentParser()
parser.add_argument("--slow", choices=["data", "compute", "validation", "other"])
parser.add_argument("--by", type=float, default=0.3)
args = parser.parse_args()
torch.manual_seed(0)


class Plant:
    """Keeps its own work at `args.by` of all the other time since the warm-up."""

    def __init__(self):
        self.started, self.spent = None, 0.0
        self.matrix = torch.rand(64, 64)

    def work(self, phase):
        if phase != args.slow or self.started is None:
            return
        begun = time.perf_counter()
        owed = args.by * (begun - self.started - self.spent) - self.spent
        while time.perf_counter() - begun < owed:
            self.matrix @ self.matrix
        self.spent += time.perf_counter() - begun


class Pictures(Dataset):
    def __init__(self, count, phase):
        self.count, self.phase = count, phase

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        picture = torch.rand(1, 3, 96, 96)
        small = nn.functional.interpolate(picture, size=32, mode="bilinear", antialias=True)
        if index % BATCH == 0:
            plant.work(self.phase)
        return small[0], index % 5


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))


plant = Plant()
net = nn.Sequential(block(3, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 8 * 8, 5))
training = DataLoader(Pictures(60 * BATCH, "data"), BATCH)
validation = DataLoader(Pictures(3 * BATCH, "validation"), BATCH)

for iteration, (pictures, labels) in enumerate(training, 1):
    loss = nn.functional.cross_entropy(net(pictures), labels)
    plant.work("compute")
    loss.backward()
    with torch.no_grad():
        for weight in net.parameters():
            weight -= 0.01 * weight.grad
    net.zero_grad()
    plant.work("other")
    if iteration % VALIDATE_EVERY == 0:
        net.eval()
        with torch.no_grad():
            right = sum((net(x).argmax(1) == y).sum() for x, y in validation)
        net.train()
        plant.started = plant.started or time.perf_counter()
