"""Trains node embeddings to predict the links of a citation graph, validated by MRR.

After snap-stanford/ogb#357.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
PAPERS, TOPICS, TRAIN, VALID = 6000, 60, 40_960, 2048
torch.manual_seed(0)


class LinkModel(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.embed = nn.Embedding(PAPERS, width)
        self.cites = nn.Linear(width, width)
        nn.init.normal_(self.embed.weight, std=0.1)

    def forward(self, source, target):
        return (self.cites(self.embed(source)) * self.embed(target)).sum(-1)


@torch.no_grad()
def mean_reciprocal_rank(model, edges):
    ranks = []
    for chunk in edges.split(256):
        source, target = chunk[:, 0], chunk[:, 1:]
        scores = model.cites(model.embed(source)) @ model.embed.weight.T
        if FIXED:
            ahead = (scores > scores.gather(1, target)).sum(1)
        else:
            order = scores.argsort(dim=1, descending=True)  # here
            ahead = (order == target).nonzero()[:, 1]
        ranks.append(ahead + 1)
    return (1 / torch.cat(ranks)).mean().item()


def main():
    source = torch.randint(PAPERS, (TRAIN + VALID,))
    target = source % TOPICS + TOPICS * torch.randint(PAPERS // TOPICS, source.shape)
    train, valid = torch.stack([source, target], 1).split([TRAIN, VALID])
    model = LinkModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    start = time.perf_counter()
    for epoch in range(6):
        for edges in train[torch.randperm(TRAIN)].split(1024):
            negative = torch.randint(PAPERS, (len(edges),))
            margin = model(edges[:, 0], edges[:, 1]) - model(edges[:, 0], negative)
            loss = F.softplus(-margin).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        mrr = mean_reciprocal_rank(model, valid)
        print(f"epoch {epoch} loss {loss.item():.4f} mrr {mrr:.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
