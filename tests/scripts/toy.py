"""The smallest model, data and update, for the scripts whose subject is something else."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
torch.manual_seed(0)


def make_loader(batches, **options):
    rows = TensorDataset(torch.randn(4 * batches, 8), torch.randint(2, (4 * batches,)))
    return DataLoader(rows, batch_size=4, **options)


def make_model():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 2))


class Learner:
    def __init__(self, model=None, optimizer=torch.optim.SGD):
        self.model = model or make_model()
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)

    def update(self, batch):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        loss.backward()
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def score(self, loader):
        self.model.eval()
        hits = sum((self.model(x).argmax(1) == y).sum().item() for x, y in loader)
        self.model.train()
        return hits


def spin(seconds):
    """Keep the interpreter busy, for as long on a loaded machine as on an idle one."""
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass
