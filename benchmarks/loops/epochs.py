"""Epochs of six batches with a progress bar and a log, each ending in a plot and a checkpoint."""

import logging
import math
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from common import Stopwatch, evaluate, make_loader, make_model, start
from tqdm import tqdm

log = logging.getLogger("train")


def plot_losses(losses, path):
    plt.figure(figsize=(3, 2))
    plt.plot(losses)
    plt.savefig(path)
    plt.close()


def main(args, folder):
    logging.basicConfig(filename=folder / "train.log", level=logging.INFO)
    plt.switch_backend("Agg")
    train_loader, val_loader = make_loader(6, shuffle=True), make_loader(2)
    model = make_model(width=512)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []

    watch = Stopwatch()
    for epoch in range(math.ceil(args.iterations / len(train_loader))):
        bar = tqdm(train_loader, desc=f"epoch {epoch}")
        watch.lap("logging")
        for x, y in bar:
            watch.lap("data", first=True)
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            watch.lap("compute")
            bar.set_postfix(loss=losses[-1])
            log.info("step %d: loss %.4f", len(losses), losses[-1])
            watch.lap("logging")
            if len(losses) == args.iterations:
                break
        watch.lap("logging")  # The bar draws itself once more as it closes.
        accuracy = evaluate(model, val_loader)
        watch.lap("validation")
        plot_losses(losses, folder / "loss.png")
        watch.lap("plotting")
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "acc": accuracy}
        watch.lap("other")
        torch.save(state, folder / "last.pt")
        watch.lap("checkpoint")
    watch.save(args.truth)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(start(), Path(scratch))
