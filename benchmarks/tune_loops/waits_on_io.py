"""Every sample waits for slow storage, and a checkpoint is rotated every 20 iterations."""

import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 3200

    def __getitem__(self, index):
        time.sleep(0.003)
        return torch.randn(256) + index % 10 / 10, index % 10


def save(model):
    os.makedirs("checkpoints", exist_ok=True)
    torch.save(model.state_dict(), "checkpoints/new.tmp")
    if os.path.exists("checkpoints/last.pt"):
        os.unlink("checkpoints/last.pt")
    os.rename("checkpoints/new.tmp", "checkpoints/last.pt")


def main():
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(Remote(), batch_size=16, shuffle=True)
    for step, (inputs, labels) in enumerate(loader, 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        if step % 20 == 0:
            save(model)


if __name__ == "__main__":
    main()
