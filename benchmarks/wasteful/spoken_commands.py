"""Trains a small convolutional keyword classifier on 22.05 kHz voice recordings.

After lhotse-speech/lhotse#657.
"""

import math
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
SOURCE_RATE, MODEL_RATE, WORDS = 22050, 16000, 8
torch.manual_seed(0)


class Resampler:
    def __init__(self, source, target, zeros=16):
        common = math.gcd(source, target)
        self.down, up = source // common, target // common
        band = 0.95 * min(1.0, up / self.down)
        self.margin = math.ceil(zeros / band)
        taps = torch.arange(-self.margin, self.margin + self.down, dtype=torch.float64)
        lag = band * (taps - torch.arange(up)[:, None] * self.down / up)
        window = torch.i0(9 * (1 - (lag / zeros) ** 2).clamp(min=0).sqrt())
        self.bank = (band * torch.sinc(lag) * window / window.max()).float()

    def __call__(self, wave):
        wave = F.pad(wave, (self.margin, self.margin))
        return (wave.unfold(0, self.bank.shape[1], self.down) @ self.bank.T).flatten()


class Commands(Dataset):
    def __init__(self, count):
        self.words = torch.randint(WORDS, (count,))
        clock = torch.arange(SOURCE_RATE // 2) / SOURCE_RATE
        tones = torch.sin(2 * math.pi * (300 + 250 * self.words[:, None]) * clock)
        self.waves = 0.2 * tones + 0.5 * torch.randn_like(tones)
        self.resampler = Resampler(SOURCE_RATE, MODEL_RATE) if FIXED else None

    def __len__(self):
        return len(self.words)

    def __getitem__(self, index):
        wave = self.waves[index] * (0.7 + 0.6 * torch.rand(()))
        if FIXED:
            resample = self.resampler
        else:
            resample = Resampler(SOURCE_RATE, MODEL_RATE)  # here
        return resample(wave)[None], self.words[index]


def main():
    loader = DataLoader(Commands(240), batch_size=12, shuffle=True)
    model = nn.Sequential(
        nn.Conv1d(1, 32, 80, stride=16),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Conv1d(32, 64, 5, stride=2),
        nn.BatchNorm1d(64),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(64, WORDS),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    start = time.perf_counter()
    for epoch in range(5):
        for waves, words in loader:
            loss = F.cross_entropy(model(waves), words)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
