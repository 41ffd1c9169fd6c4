"""Time the trainer's loop against a bare PyTorch loop that does the same work.

    python benchmarks/trainer_overhead.py FLOWERS

Whole runs differ by far more than the 3% in question. So the two loops take turns, an iteration at
a time: a hook runs the bare loop's iteration after each of the trainer's, and times both.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from trainprof.trainer import TrainConfig, train

TARGET = 1.03
BLOCK = 10  # Iterations between validations, so that every block holds the same work.
CASES = {
    "head only, 64 px, batch 16": {"size": 64, "batch_size": 16, "freeze": True},
    "all layers, 64 px, batch 16": {"size": 64, "batch_size": 16},
    "head only, 32 px, batch 4": {"size": 32, "batch_size": 4, "freeze": True},
}


def run_bare_loop(data, size, batch_size, freeze=False):
    """Train for ever, and yield after each iteration."""
    resize = transforms.Resize((size, size))
    augment = [transforms.RandomHorizontalFlip(), transforms.RandomAffine(0, (30 / 224, 30 / 224))]
    finish = [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.22] * 3, inplace=True)]
    training = datasets.ImageFolder(data / "train", transforms.Compose([resize, *augment, *finish]))
    validation = datasets.ImageFolder(data / "val", transforms.Compose([resize, *finish]))
    model = models.resnet18().requires_grad_(not freeze)
    model.fc = torch.nn.Linear(model.fc.in_features, len(training.classes))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=0.0005, momentum=0.9)
    losses, scores = [], []
    while True:
        for images, labels in DataLoader(training, batch_size, shuffle=True, drop_last=True):
            loss = cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            if len(losses) % BLOCK == 0:
                model.eval()
                with torch.no_grad():
                    for images, labels in DataLoader(validation, batch_size):
                        outputs = model(images)
                        hits = (outputs.argmax(1) == labels).sum().item()
                        scores.append((cross_entropy(outputs, labels).item(), hits))
                model.train()
            yield


class TakeTurns:
    def __init__(self, bare_loop):
        self.bare_loop = bare_loop
        self.seconds = []
        self.resumed = time.perf_counter()

    def on_iteration_end(self, progress):
        paused = time.perf_counter()
        next(self.bare_loop)
        now = time.perf_counter()
        self.seconds.append((paused - self.resumed, now - paused))
        self.resumed = now


def measure(data, options, blocks):
    """Return the seconds of each block, for the trainer and the bare loop, after one to warm up."""
    turns = TakeTurns(run_bare_loop(data, **options))
    config = TrainConfig(
        data,
        iterations=(blocks + 1) * BLOCK,
        validate_every=BLOCK,
        learning_rate=0.0005,
        normalize="imagenet",
        device="cpu",
        verbose=False,
        checkpoint=False,
        **options,
    )
    train(config, [turns])
    return np.reshape(turns.seconds, (-1, BLOCK, 2)).sum(axis=1)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with train/ and val/")
    parser.add_argument("--blocks", type=int, default=12, help=f"of {BLOCK} iterations each")
    args = parser.parse_args()
    missed = False
    for name, options in CASES.items():
        seconds = measure(args.data, options, args.blocks)
        trainer_ms, bare_ms = seconds.mean(axis=0) * 1000 / BLOCK
        resampled = np.random.default_rng(0).choice(seconds, (2000, len(seconds))).sum(axis=1)
        low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
        missed |= trainer_ms / bare_ms > TARGET
        print(
            f"{name}: trainer {trainer_ms:.1f} ms, bare {bare_ms:.1f} ms an iteration; "
            f"ratio {trainer_ms / bare_ms:.3f} (95% interval {low:.3f} to {high:.3f})",
            flush=True,
        )
    raise SystemExit(f"Over the target of {TARGET}." if missed else 0)


if __name__ == "__main__":
    main()
