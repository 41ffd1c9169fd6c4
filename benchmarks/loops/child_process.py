"""Training in a child process, started by a parent that never imports torch."""

import multiprocessing
import sys


def train():
    import common
    import torch

    args = common.start()
    loader, model = common.make_loader(args.iterations), common.make_model()
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-4)
    summaries = []

    watch = common.Stopwatch()
    for features, targets in loader:
        watch.lap("data", first=True)
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(features), targets).backward()
        optimizer.step()
        watch.lap("compute")
        summaries.append(common.measure_weights(model))
        watch.lap("other")
    watch.save(args.truth)


if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=train)
    child.start()
    child.join()
    print(f"the child exited with {child.exitcode}")
    sys.exit(child.exitcode)
