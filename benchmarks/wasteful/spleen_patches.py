"""Trains a 3D organ segmenter on patches drawn from CT volumes, half of them on the organ.

After Project-MONAI/MONAI#929.
"""

import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
SHAPE, PATCH = (128, 176, 176), 16
torch.manual_seed(0)
rng = np.random.default_rng(0)


def make_scan():
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    cz, cy, cx = rng.integers(40, 90, 3)
    label = ((z - cz) ** 2 + (y - cy) ** 2 + (x - cx) ** 2 < 26**2).astype(np.uint8)
    return rng.standard_normal(SHAPE, dtype=np.float32) + label, label


class Patches(Dataset):
    def __init__(self, scans, per_scan):
        self.scans, self.per_scan = scans, per_scan
        if FIXED:
            self.voxels = [[np.flatnonzero(label == c) for c in (0, 1)] for _, label in scans]

    def __len__(self):
        return len(self.scans) * self.per_scan

    def __getitem__(self, index):
        case = index % len(self.scans)
        image, label = self.scans[case]
        if FIXED:
            background, organ = self.voxels[case]
        else:
            background, organ = np.flatnonzero(label == 0), np.flatnonzero(label == 1)  # here
        pool = organ if rng.random() < 0.5 else background
        centre = np.array(np.unravel_index(pool[rng.integers(len(pool))], SHAPE))
        corner = np.clip(centre - PATCH // 2, 0, np.array(SHAPE) - PATCH)
        box = tuple(slice(c, c + PATCH) for c in corner)
        return image[box][None].copy(), label[box][None].astype(np.float32)


def main():
    dataset = Patches([make_scan() for _ in range(4)], per_scan=20)
    loader = DataLoader(dataset, batch_size=4, shuffle=True)
    model = nn.Sequential(
        nn.Conv3d(1, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv3d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.ConvTranspose3d(8, 1, 2, stride=2),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    start = time.perf_counter()
    for epoch in range(5):
        for images, labels in loader:
            loss = F.binary_cross_entropy_with_logits(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
