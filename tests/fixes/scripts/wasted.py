"""Its argument names the waste, or a near miss. Each waste has its line marked."""

import json
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

scene = sys.argv[1]
torch.manual_seed(0)
torch.set_num_threads(1)
use_gradient_checkpointing = True
table, ticks = torch.randn(500, 500), []
body, head = nn.Linear(32, 32), nn.Linear(32, 4000)
deep = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(8)))
optimizer = torch.optim.SGD([*body.parameters(), *deep.parameters()], lr=0.01)


def smooth(matrix):
    return (matrix @ matrix @ matrix).tanh()


def perturb(matrix):
    return smooth(matrix + torch.randn(()))


def count(matrix, seen):
    seen.append(len(seen))
    time.sleep(0.01)
    return matrix[0] + 1


class Clips(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if scene == "decoded":
            whole = np.random.default_rng(index).random((8000, 32), "float32")  # <- decoded
            return whole[:4].copy()
        if scene == "shared":
            noise = np.random.default_rng(0).random((8000, 32), "float32")  # <- shared
            return noise[index : index + 4].copy()
        if scene in ("sample", "augmented"):
            random = np.random.default_rng(index if scene == "sample" else None)
            return prepare(random.random((16, 32), "float32"))  # <- sample
        return torch.randn(64, 32)


def prepare(rows):
    sum(range(200_000))
    return np.tanh(rows)


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(256, 2000)

    def forward(self, steps):
        return self.wide(steps).cumsum(1)[:, -1:, :256].tanh()


@torch.no_grad()
def validate():
    steps = torch.randn(8, 40, 256)
    for _ in range(12):
        steps = torch.cat([steps, writer(steps)], 1)  # <- generation


def compute_loss(hidden):
    if scene == "run":
        return hidden.mean() * smooth(table).mean()  # <- run
    if scene == "random":
        return hidden.mean() * perturb(table).mean()
    if scene == "stateful":
        return hidden.mean() * count(table, ticks).mean()
    if scene == "turn":
        fresh = torch.randn(400, 400)
        return sum(hidden.mean() * smooth(fresh).mean() for _ in range(3))  # <- turn
    if scene in ("ignored", "dense"):
        targets = torch.randint(4000, (len(hidden),))
        targets[len(hidden) // 8 if scene == "ignored" else len(hidden) :] = -100
        scores = head(hidden)  # <- ignored
        return F.cross_entropy(scores, targets)  # <- reader
    if scene == "unread":
        head(hidden).softmax(1)  # <- unread
    if scene == "reduced":
        return (hidden[:, None] - hidden).square().sum(-1).mean()  # <- reduced
    if scene == "rows":
        return deep(hidden[:2].repeat(200, 8)).mean()  # <- rows
    if scene == "checkpointing":
        wide = hidden.repeat(1, 8)
        if use_gradient_checkpointing:
            return checkpoint(deep, wide, use_reentrant=False).mean()  # <- checkpointing
        return deep(wide).mean()
    return hidden.square().mean()


writer, loader = Writer(), DataLoader(Clips(), 4, shuffle=True)
for _ in range(int(sys.argv[2]) if sys.argv[2:] else 2):
    for step, x in enumerate(loader):
        loss = compute_loss(body(x).flatten(0, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if scene == "generation" and step % 8 == 7:
            validate()
print(json.dumps({"loss": loss.item(), "random": torch.rand(()).item()}))
