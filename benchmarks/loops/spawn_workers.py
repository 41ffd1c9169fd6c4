"""A spawned loader worker, which imports this script again and persists across epochs."""

from itertools import chain, islice, repeat

import torch
from common import Stopwatch, make_loader, make_model, start


def train(model, batches, watch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in batches:
        watch.lap("data", first=True)
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        watch.lap("compute")


if __name__ == "__main__":
    args = start()
    loader = make_loader(
        25, takes=16, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    )
    model, watch = make_model(), Stopwatch()
    train(model, islice(chain.from_iterable(repeat(loader)), args.iterations), watch)
    watch.save(args.truth)
