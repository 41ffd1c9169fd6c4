"""Trains a session-based recommender to predict the next item that a shopper buys.

After NVIDIA-Merlin/Transformers4Rec#177.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
ITEMS, AISLES, TRAIN, VALID, CUTOFFS = 8000, 100, 10_240, 2048, (10, 20, 50, 100)
METRICS = {
    "recall": lambda hits, place: hits.sum(1),
    "precision": lambda hits, place: hits.mean(1),
    "mrr": lambda hits, place: (hits / place).sum(1),
    "ndcg": lambda hits, place: (hits / torch.log2(place + 1)).sum(1),
}
torch.manual_seed(0)


class Recommender(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.items = nn.Embedding(ITEMS, width)
        self.mix = nn.Sequential(nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, width))
        nn.init.normal_(self.items.weight, std=0.1)

    def forward(self, history, candidates):
        return self.mix(self.items(history).mean(1)) @ self.items(candidates).T


@torch.no_grad()
def evaluate(model, sessions):
    totals = {f"{name}@{k}": 0.0 for name in METRICS for k in CUTOFFS}
    for batch in sessions.split(256):
        scores = model(batch[:, :-1], torch.arange(ITEMS))
        best = scores.topk(max(CUTOFFS)).indices if FIXED else None
        for name, metric in METRICS.items():
            for k in CUTOFFS:
                if FIXED:
                    top = best[:, :k]
                else:
                    top = scores.topk(k).indices  # here
                hits = (top == batch[:, -1:]).float()
                totals[f"{name}@{k}"] += metric(hits, torch.arange(1.0, k + 1)).sum().item()
    return {name: total / len(sessions) for name, total in totals.items()}


def main():
    aisle = torch.randint(AISLES, (TRAIN + VALID, 1))
    sessions = aisle + AISLES * torch.randint(ITEMS // AISLES, (TRAIN + VALID, 9))
    train, valid = sessions.split([TRAIN, VALID])
    model = Recommender()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    start = time.perf_counter()
    for epoch in range(5):
        for batch in train[torch.randperm(TRAIN)].split(256):
            loss = F.cross_entropy(model(batch[:, :-1], batch[:, -1]), torch.arange(len(batch)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        report = evaluate(model, valid)
        summary = " ".join(f"{name} {report[f'{name}@20']:.4f}" for name in METRICS)
        print(f"epoch {epoch} loss {loss.item():.4f} at 20: {summary}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
