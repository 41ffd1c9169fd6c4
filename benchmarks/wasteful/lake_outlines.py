"""Trains a network to outline lakes in satellite tiles with a region and a boundary loss.

After LIVIAETS/boundary-loss#29.
"""

import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
TILES, SIDE = 64, 96
GAPS = (np.arange(SIDE, dtype=np.float32)[:, None] - np.arange(SIDE, dtype=np.float32)) ** 2
torch.manual_seed(0)


def distance_to(region):
    squared = np.where(region, np.float32(0), np.float32(2 * SIDE**2))
    for _ in range(2):
        squared = (squared[:, None, :] + GAPS).min(-1).T.copy()
    return np.sqrt(squared)


def signed_distance(mask):
    water = mask[0].numpy() > 0.5
    return torch.from_numpy(distance_to(water) - distance_to(~water))[None] / SIDE


class ShoreLoss(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight
        self.maps = {}

    def forward(self, logits, masks, tile_ids):
        maps = []
        for tile, mask in zip(tile_ids, masks, strict=True):
            shore = self.maps[tile] if tile in self.maps else signed_distance(mask)  # here
            if FIXED:
                self.maps[tile] = shore
            maps.append(shore)
        boundary = (logits.sigmoid() * torch.stack(maps)).mean()
        return F.binary_cross_entropy_with_logits(logits, masks) + self.weight * boundary


def main():
    terrain = F.interpolate(torch.randn(TILES, 1, 6, 6), size=SIDE, mode="bicubic")
    masks = (terrain < -0.6).float()
    tiles = torch.randn(TILES, 3, SIDE, SIDE) + masks * torch.tensor([-1, -0.3, 0.6])[:, None, None]
    model = nn.Sequential(
        nn.Conv2d(3, 16, 4, stride=4),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 1),
        nn.PixelShuffle(4),
    )
    criterion = ShoreLoss(weight=2.0)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    start = time.perf_counter()
    for epoch in range(12):
        for batch in torch.randperm(TILES).split(8):
            loss = criterion(model(tiles[batch]), masks[batch], batch.tolist())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
