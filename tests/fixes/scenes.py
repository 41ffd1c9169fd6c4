"""Small training loops, each with some causes planted in it or with their near misses.

`python scenes.py NAME...` profiles each in turn into a folder of its name. A comment such as
`# <- remote-data` stands on the line that the finding must name. A planted cause takes nearly all
of its loop, and a near miss differs in kind, so that a loaded machine changes neither. The fixes
that have an edit are planted in scripts/.
"""

import contextlib
import gc
import itertools
import sys
import time
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import datasets, transforms

from trainprof.profiler import api

matplotlib.use("Agg")
import matplotlib.pyplot as plt


class Paced(nn.Module):
    """Stands for a model whose forward pass takes a set time."""

    def __init__(self, seconds=0.01, inputs=8):
        super().__init__()
        self.seconds = seconds
        self.linear = nn.Linear(inputs, 2)

    def forward(self, x):
        time.sleep(self.seconds)
        return self.linear(x.flatten(1)).tanh()


class Rows(Dataset):
    def __init__(self, size, load):
        self.size, self.load = size, load

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.load(index)
        return torch.ones(8), 0


def make_rows(count, width=8):
    return TensorDataset(torch.randn(count, width), torch.randint(2, (count,)))


def make_photos(folder, side):
    for split, label, number in itertools.product(("train", "val"), "ab", range(4)):
        path = Path(folder, split, label, f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)


def fit(model, loader, iterations, after=lambda iteration, loss: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    batches = (batch for _ in itertools.count() for batch in loader)
    for iteration, (x, y) in enumerate(itertools.islice(batches, iterations), 1):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        (loss / 2).backward()
        optimizer.step()
        after(iteration, loss)


def tidy():
    """It keeps losses, validates, plots and debugs, and does each of them well."""
    model, losses = Paced(0), []
    validation = DataLoader(make_rows(4), 4)
    with torch.autograd.set_detect_anomaly(True):
        pass
    gc.collect(0)
    next(iter(validation))

    def after(iteration, loss):
        losses.append(loss.detach())
        after.latest = loss
        print(iteration)
        if iteration % 15 == 0:
            torch.save(model.state_dict(), "state.pt")
            with torch.no_grad():
                for x, _ in validation:
                    model(x)
        if iteration % 10 == 0:
            plt.close(plt.figure(figsize=(1, 1)))

    # The last batch of each epoch is smaller.
    fit(model, DataLoader(make_rows(38), 4), 30, after)


def large_photos():
    make_photos("large", 600)
    crop = transforms.RandomResizedCrop(16, scale=(0.64, 1))  # <- resize-offline
    photos = datasets.ImageFolder("large/train", transforms.Compose([crop, transforms.ToTensor()]))
    fit(Paced(0, 3 * 16 * 16), DataLoader(torch.utils.data.Subset(photos, range(8)), 8), 14)


def small_photos():
    make_photos("small", 32)
    steps = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    fit(Paced(0, 3 * 32 * 32), DataLoader(datasets.ImageFolder("small/train", steps), 8), 14)


class HandLoaded(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        image = Image.open(f"large/val/a/{index % 4}.jpg").convert("RGB").resize((12, 12))
        return torch.from_numpy(np.array(image, np.float32)), 0


def hand_loaded_photos():
    make_photos("large", 600)
    fit(Paced(0, 3 * 12 * 12), DataLoader(HandLoaded(), 8), 14)


def remote():
    def read(_):
        time.sleep(0.01)  # <- remote-data

    loader = DataLoader(Rows(64, read), 4)
    for _ in loader:  # <- cache-statistics
        pass
    model = Paced()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, _ in loader:
        model(x).sum().backward()
        optimizer.step()


def sanity_check():
    """The near miss of `cache-statistics` and `slow-dataset`: a validation, and work spread out."""

    def read(_):
        sum(range(100_000))
        max(range(100_000))
        min(range(100_000))
        list(range(100_000))
        set(range(50_000))

    model, loader = Paced(0), DataLoader(Rows(80, read), 4)
    with torch.no_grad():
        for x, _ in loader:
            model(x)
    fit(model, loader, 14)


def slow_line():
    def read(_):
        sum(range(1_000_000))  # <- slow-dataset

    fit(Paced(0), DataLoader(Rows(64, read), 4), 14)


def data_frame():
    frame = pd.DataFrame({"a": range(64), "b": "text"})

    def read(index):
        deadline = time.perf_counter() + 0.01
        while time.perf_counter() < deadline:
            frame.iloc[index]  # <- data-frame

    fit(Paced(0), DataLoader(Rows(64, read), 8), 14)


def with_workers():
    fit(Paced(0.03), DataLoader(make_rows(12), 4, num_workers=1, persistent_workers=True), 15)


class Scan(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter(torch.ones(()))

    def forward(self, x):
        for _ in range(300):
            x = x * self.decay + 0.001  # <- slow-module
        return x


def python_layer():
    fit(nn.Sequential(nn.Linear(8, 8), Scan(), nn.Linear(8, 2)), DataLoader(make_rows(64), 4), 96)


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(512, 1024), nn.Linear(1024, 2)

    def forward(self, x):
        return self.down(self.up(x).relu())


def heavy_layer():
    """The near miss of `slow-module` and `batch-size`: a custom layer that does real work."""
    rows = make_rows(512, 512).tensors
    fit(Wide(), DataLoader([rows] * 40, batch_size=None), 16)


def lengths(pad_to=None):
    torch.compiler.reset()
    model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    compiled = torch.compile(model, backend=compile_slowly, dynamic=False)
    batches = [
        (torch.randn(4, 1, pad_to or 10 + 7 * (n % 4)), torch.zeros(4).long()) for n in range(16)
    ]
    fit(compiled, DataLoader(batches, batch_size=None), 16)  # <- varying-shapes


def compile_slowly(graph, _):
    with torch.autograd.set_detect_anomaly(True, check_nan=False):  # as torch's own backends do
        time.sleep(0.3)
    return graph.forward


def padded_lengths():
    lengths(pad_to=32)


class Greedy(nn.Module):
    def __init__(self, fails):
        super().__init__()
        self.linear, self.fails = nn.Linear(256, 256), fails

    def forward(self, x):
        hidden = self.linear(x).tanh()
        if self.fails():
            torch.empty(2**50)  # <- out-of-memory
        return hidden


def first_forward_fails():
    fit(Greedy(lambda: True), DataLoader(make_rows(64, 256), 32), 2)


def validation_fails():
    model = Greedy(lambda: not torch.is_grad_enabled())

    def after(iteration, _):
        with torch.no_grad():
            for x, _ in DataLoader(make_rows(64, 256), 32) if iteration == 4 else ():
                model(x)

    fit(model, DataLoader(make_rows(64, 256), 32), 8, after)


def growing():
    kept = []

    def after(iteration, _):
        kept.append(np.ones(2**22, np.uint8))
        if iteration == 20:
            with torch.no_grad():
                for _ in DataLoader(Rows(3, swell), 1):
                    model(torch.ones(1, 8))

    def swell(_):
        ballast = np.ones(2**28, np.uint8)
        time.sleep(0.3)
        del ballast

    model = Paced(0.06)
    fit(model, DataLoader(make_rows(160), 4), 40, after)


TRACED = ("python_layer", "heavy_layer")
WINDOWS = {"python_layer": "2:92"}  # In ten quick iterations, one stray sample decides the line.

if __name__ == "__main__":
    torch.set_num_threads(1)
    api.Profile._write_reports = lambda _: None  # No test reads the page, which takes a second.
    for name in sys.argv[1:]:
        expected = (
            contextlib.suppress(RuntimeError) if "fails" in name else contextlib.nullcontext()
        )
        with expected, api.profile(name, window=WINDOWS.get(name, "2:12"), trace=name in TRACED):
            globals()[name]()
