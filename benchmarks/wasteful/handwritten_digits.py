"""Trains a small convolutional digit classifier for a set number of iterations.

After SakanaAI/continuous-thought-machines#19.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
ITERATIONS = 100
torch.manual_seed(0)


class Digits(Dataset):
    def __init__(self, count):
        glyphs = F.interpolate(torch.rand(10, 1, 7, 7), size=28, mode="bilinear")
        self.labels = torch.randint(10, (count,))
        noisy = glyphs[self.labels] + 0.6 * torch.randn(count, 1, 28, 28)
        self.pixels = (255 * noisy.clamp(0, 1)).to(torch.uint8)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return (self.pixels[index] / 255 - 0.5) / 0.3, self.labels[index]


def endless(loader):
    while True:
        yield from loader


def main():
    loader = DataLoader(Digits(8000), batch_size=64, shuffle=True, num_workers=1)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    batches = endless(loader) if FIXED else None
    start = time.perf_counter()
    for step in range(1, ITERATIONS + 1):
        if FIXED:
            images, labels = next(batches)
        else:
            images, labels = next(iter(loader))  # here
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"step {step} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
