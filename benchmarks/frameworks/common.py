"""The stopwatch, data and model that the loops share. Nothing here knows of any profiler."""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 64
FEATURES = 512
CLASSES = 10
_TIMES = np.linspace(0, 1, 2 * FEATURES)
_NOISE = np.random.default_rng(0).normal(size=(128, len(_TIMES)))


def start():
    """Parse the command line, and make the run repeatable and single-threaded."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--truth", type=Path, help="write each iteration's seconds by phase")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return parser.parse_args()


class Stopwatch:
    def __init__(self):
        self.rows = [Counter()]  # The first row takes the laps of the setup, and is not saved.
        self.last = time.perf_counter()

    def lap(self, phase, first=False):
        """Give the time since the last lap to `phase`, in a new iteration if it is the `first`."""
        now = time.perf_counter()
        if first:
            self.rows.append(Counter())
        self.rows[-1][phase] += now - self.last
        self.last = now

    def save(self, path):
        if path:
            path.write_text(json.dumps(self.rows[1:]))


class Tones(Dataset):
    """Spectra of noisy tones, labelled by pitch and computed on every read."""

    def __init__(self, batches, takes=1):
        self.size = batches * BATCH_SIZE
        self.takes = takes  # More takes are averaged into a spectrum, which makes reading slower.

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        label = index % CLASSES
        noise = _NOISE[index % 101 :][: self.takes]
        spectra = np.abs(np.fft.rfft(np.sin(200 * (label + 1) * _TIMES) + noise))
        return torch.from_numpy(np.log1p(spectra.mean(0)[:FEATURES]) - 3).float(), label


def make_loader(batches, takes=1, **options):
    return DataLoader(Tones(batches, takes), BATCH_SIZE, **options)


def make_tensors(batches):
    """The same data as two tensors, made without a DataLoader."""
    tones = Tones(batches)
    spectra, labels = zip(*(tones[index] for index in range(len(tones))), strict=True)
    return torch.stack(spectra), torch.tensor(labels)


def make_model(inputs=FEATURES, outputs=CLASSES, width=640):
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    hits = sum((model(x).argmax(1) == y).sum().item() for x, y in loader)
    model.train()
    return hits / len(loader.dataset)


def measure_weights(model):
    """Bookkeeping that belongs to no named phase: the quartiles of the first layer's weights."""
    weights = next(model.parameters()).detach().numpy()
    return np.quantile(weights[::3], [0.25, 0.5, 0.75])
