"""Trains a small classifier on photos, with the habits that make a first script slow.

It decodes every photo at full size, validates often, and keeps a chart of the loss up to date.
`make_photos` gives it data.
"""

import argparse
import itertools
import json
import time
from collections import Counter
from pathlib import Path

import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Resize, ToTensor

SIDE, BATCH_SIZE = 96, 16
BATCHES = 30  # in an epoch of what `make_photos` makes


def make_photos(folder):
    from trainprof.trainer.data.synthetic import generate_photos

    for seed, (split, count) in enumerate({"train": 96, "val": 16}.items()):
        generate_photos(folder / split, images_per_class=count, width=500, height=375, seed=seed)
    return folder


class Stopwatch:
    def __init__(self):
        self.rows, self.last = [], time.perf_counter()

    def lap(self, phase):
        if phase == "data":
            self.rows.append(Counter())
        self.last, last = time.perf_counter(), self.last
        self.rows[-1][phase] += self.last - last


def make_network(classes):
    layers = []
    for inputs, outputs in itertools.pairwise((3, 32, 64, 128, 256)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, classes))


@torch.no_grad()
def validate(network, loader):
    network.eval()
    losses = [nn.functional.cross_entropy(network(photos), kinds) for photos, kinds in loader]
    network.train()
    return torch.stack(losses).mean().item()


def train(args, watch):
    torch.manual_seed(0)
    prepare = Compose([Resize((SIDE, SIDE)), ToTensor()])
    training = DataLoader(ImageFolder(args.photos / "train", prepare), BATCH_SIZE, shuffle=True)
    held_out = DataLoader(ImageFolder(args.photos / "val", prepare), BATCH_SIZE)
    network = make_network(len(training.dataset.classes))
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3)
    canvas = FigureCanvasAgg(Figure())
    chart, history = canvas.figure.add_subplot(), []
    watch.last = time.perf_counter()
    for _ in range(args.epochs):
        for photos, kinds in training:
            watch.lap("data")
            loss = nn.functional.cross_entropy(network(photos), kinds)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            history.append(loss.item())
            watch.lap("compute")
            if len(history) % args.validate_every == 0:
                score = validate(network, held_out)
                watch.lap("validation")
                print(f"iteration {len(history)}: validation loss {score:.4f}")
                watch.lap("logging")
            if len(history) % args.plot_every == 0:
                chart.clear()
                chart.semilogy(history)
                canvas.draw()
                watch.lap("plotting")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("photos", type=Path)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--validate-every", type=int, default=10)
parser.add_argument("--plot-every", type=int, default=5)
parser.add_argument("--truth", type=Path, help="write each iteration's seconds by phase")

if __name__ == "__main__":
    args, watch = parser.parse_args(), Stopwatch()
    train(args, watch)
    if args.truth:
        args.truth.write_text(json.dumps(watch.rows))
