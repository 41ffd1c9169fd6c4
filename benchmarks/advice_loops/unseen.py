"""Loops that the predictions were neither built nor tuned on. One that is moves to mixed.py."""

import gc
import logging
import re
import sqlite3
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from .common import (
    FLOWERS,
    evaluate,
    fit,
    interval,
    load,
    make_convnet,
    make_perceptron,
    make_rows,
    photos,
)


def fine_tuning(fixes, scratch):
    """A small torchvision model on augmented photos, saved often."""
    from torchvision import datasets, models, transforms

    steps = [transforms.Resize((72, 72)), transforms.RandomRotation(10), transforms.ToTensor()]
    train = datasets.ImageFolder(
        photos(FLOWERS, fixes, scratch) / "train", transforms.Compose(steps)
    )
    model = models.shufflenet_v2_x0_5(num_classes=5)

    def after(iteration, _):
        if iteration % interval(fixes, "checkpoint-less", 2) == 0:
            torch.save(model.state_dict(), scratch / "tuned.pt")

    return fit(model, load(train, 12, fixes, shuffle=True), 56, after)


class Reviews(Dataset):
    def __init__(self, count):
        letters = np.random.default_rng(0).choice([*"abcdefgh  ,."], (count, 6000))
        self.texts = ["".join(row) for row in letters]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        words = re.findall(r"\w+", self.texts[index].lower())
        return torch.tensor([sum(map(ord, word)) % 2000 for word in words][:48]), index % 5


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.cell = nn.Embedding(2000, 64), nn.GRU(64, 96, batch_first=True)
        self.head = nn.Linear(96, 5)

    def forward(self, x):
        return self.head(self.cell(self.words(x))[1][0])


def sentiment(fixes, scratch):
    """Tokenises in Python for a recurrent model, and validates often."""
    model, validation = Reader(), load(Reviews(192), 48, fixes)

    def after(iteration, _):
        if iteration % interval(fixes, "validate-less", 8) == 0:
            evaluate(model, validation)

    return fit(model, load(Reviews(480), 24, fixes), 64, after, optimizer=torch.optim.RMSprop)


def autoencoder(fixes, scratch):
    """Draws its weights as a picture, and logs statistics of each as text."""
    from matplotlib.figure import Figure

    model = nn.Sequential(nn.Linear(784, 512), nn.Tanh(), nn.Linear(512, 784))
    pixels, log = torch.rand(2560, 784), logging.Logger("autoencoder")
    log.addHandler(logging.FileHandler(scratch / "log.txt", "w"))

    def draw():
        figure = Figure(figsize=(5, 2))
        for axes, row in zip(figure.subplots(1, 3), model[0].weight.detach(), strict=False):
            axes.imshow(row.view(28, 28))
        figure.savefig(scratch / "weights.png")

    def after(iteration, _):
        if iteration % interval(fixes, "log-less", 1) == 0:
            log.info("%s %s", model[0].bias, model[2].bias)
        if iteration % 12 == 0 and "plot-less" not in fixes:
            draw()

    loader, at_end = DataLoader(TensorDataset(pixels, pixels), 128), "plot-less" in fixes and draw
    return fit(model, loader, 120, after, at_end, loss=nn.functional.mse_loss)


class Records(Dataset):
    """A sleep stands for the round trip to a database."""

    def __init__(self, latency_seconds):
        self.latency_seconds, self.database = latency_seconds, None

    def __len__(self):
        return 600

    def __getitem__(self, index):
        self.database = self.database or sqlite3.connect(":memory:")
        if self.latency_seconds:
            time.sleep(self.latency_seconds)
        (blob,) = self.database.execute("select randomblob(6912)").fetchone()
        return torch.tensor(np.frombuffer(blob, np.uint8)).view(3, 48, 48) / 255, index % 5


def database(fixes, scratch):
    records = Records(0 if "remote-data" in fixes else 0.0015)
    return fit(make_convnet(64), load(records, 12, fixes), 70)


def debugged(fixes, scratch):
    """A convolutional model with anomaly detection on, and a collection after every epoch."""

    def after(iteration, _):
        if iteration % 30 == 0 and "gc-in-loop" not in fixes:
            gc.collect()

    loader = DataLoader(make_rows(480, 3, 40, 40), 16)
    with torch.autograd.set_detect_anomaly("anomaly-mode" not in fixes):
        return fit(make_convnet(48), loader, 120, after, optimizer=torch.optim.Adam)


def few_shot(fixes, scratch):
    """Epochs of five batches from two workers, each epoch validated."""
    model, validation = make_perceptron(1024, 1024), DataLoader(make_rows(2048, 1024), 256)

    def after(iteration, _):
        if iteration % interval(fixes, "validate-less", 5) == 0:
            evaluate(model, validation)

    return fit(model, load(make_rows(480, 1024), 96, fixes, num_workers=2), 60, after)


LOOPS = [fine_tuning, sentiment, autoencoder, database, debugged, few_shot]
