"""A generator around the loader, which cycles it and does work of its own on each batch."""

import torch
from common import Stopwatch, make_loader, make_model, measure_weights, start


def rank_features(loader):
    while True:
        for spectra, labels in loader:
            ranks = spectra.argsort(1).argsort(1)
            yield ranks / ranks.shape[1] - 0.5, labels


def main(args):
    batches = rank_features(make_loader(7, shuffle=True))
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    spread = {}

    watch = Stopwatch()
    for step in range(args.iterations):
        features, labels = next(batches)
        watch.lap("data", first=True)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
        watch.lap("compute")
        spread[step] = measure_weights(model)
        watch.lap("other")
    watch.save(args.truth)


if __name__ == "__main__":
    main(start())
