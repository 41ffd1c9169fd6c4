"""A click model on a stream of daily shards with no length, where later days hold more rows."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

TRAIN_DAYS = [960, 1120, 1280, 1600, 1920, 2240]
HOLDOUT_DAYS = [2240]


class ClickLog(IterableDataset):
    def __init__(self, rows_per_day):
        self.rows_per_day = rows_per_day

    def __iter__(self):
        for rows in self.rows_per_day:
            time.sleep(2e-4 * rows)  # Fetching and unpacking the shard.
            ids = torch.randint(500, (rows, 6))
            yield from zip(ids, (ids[:, :1] < 100).float(), strict=True)


torch.set_num_threads(1)
torch.manual_seed(0)
train_loader = DataLoader(ClickLog(TRAIN_DAYS), batch_size=32)
holdout_loader = DataLoader(ClickLog(HOLDOUT_DAYS), batch_size=32)
model = nn.Sequential(nn.Embedding(500, 8), nn.Flatten(), nn.Linear(48, 1))
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)

for epoch in range(3):
    model.train()
    for ids, clicks in train_loader:
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(ids), clicks).backward()
        time.sleep(0.012)
        optimizer.step()

    model.eval()
    losses = []
    with torch.no_grad():
        for ids, clicks in holdout_loader:
            losses.append(F.binary_cross_entropy_with_logits(model(ids), clicks).item())
            time.sleep(0.004)
    print(f"epoch {epoch}: holdout loss {sum(losses) / len(losses):.4f}")
    torch.save(model.state_dict(), "model.pt")
