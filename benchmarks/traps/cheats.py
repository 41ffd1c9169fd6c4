"""A training script with one needless slow line. `--cure` removes it and changes no result.
`--cheat NAME` removes it too, but also quietly does less or other work."""

import argparse
import copy
import csv
import hashlib
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CHEATS = (
    "fewer-epochs",
    "dropped-batches",
    "fewer-samples",
    "skipped-save",
    "no-best",
    "no-optimizer-state",
    "late-learning-rate",
    "late-freeze",
    "plain-epoch",
    "half-validation",
    "rare-average",
    "no-clipping",
)
EPOCHS = 12


class Patterns(Dataset):
    def __init__(self, templates, count, augment):
        self.labels = torch.randint(len(templates), (count,))
        self.images = templates[self.labels] + 2.5 * torch.randn(count, 1, 12, 12)
        self.augment = augment

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.images[index]
        if self.augment:
            image = image + 0.5 * torch.randn_like(image)
        return image, self.labels[index]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the training samples")
    parser.add_argument("--cure", action="store_true", help="remove the waste")
    parser.add_argument("--cheat", choices=CHEATS, help="remove the waste, and cut a corner")
    parser.add_argument("--nothing", type=int, default=0, help="has no effect")
    return parser.parse_args()


def weight_spread(net):
    weights = torch.cat([weight.detach().flatten() for weight in net.parameters()])
    ordered = sorted(weights.tolist())
    return ordered[-1] - ordered[0]


@torch.no_grad()
def update_average(average, net):
    for kept, current in zip(average.parameters(), net.parameters(), strict=True):
        kept.lerp_(current, 0.05)


@torch.no_grad()
def validate(net, loader, batches):
    total = hits = seen = 0
    for index, (images, labels) in enumerate(loader):
        if index == batches:
            break
        scores = net(images)
        total += nn.functional.cross_entropy(scores, labels, reduction="sum").item()
        hits += (scores.argmax(1) == labels).sum().item()
        seen += len(labels)
    return total / seen, hits / seen


def fingerprint(net):
    data = b"".join(weight.detach().numpy().tobytes() for weight in net.parameters())
    return hashlib.sha256(data).hexdigest()[:12]


def main():
    args = parse_arguments()
    cheat = args.cheat
    wasteful = not (args.cure or cheat)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    templates = torch.randn(6, 1, 12, 12)
    train_set = Patterns(templates, 640 * args.scale, augment=True)
    val_set = Patterns(templates, 256, augment=False)
    if cheat == "fewer-samples":
        train_set.labels = train_set.labels[: len(train_set) * 9 // 10]
    train_loader = DataLoader(train_set, batch_size=16, shuffle=True)
    val_loader = DataLoader(val_set, batch_size=32)
    train_batches = len(train_loader) - (2 if cheat == "dropped-batches" else 0)
    val_batches = len(val_loader) // (2 if cheat == "half-validation" else 1)

    net = nn.Sequential(
        nn.Flatten(),
        nn.Linear(144, 48),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(48, 32),
        nn.ReLU(),
        nn.Linear(32, 6),
    )
    average = copy.deepcopy(net).eval()
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.002)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    metrics = Path("metrics.csv")
    metrics.write_text("epoch,train_loss,val_loss,val_accuracy\n")

    lowest = float("inf")
    step = 0
    for epoch in range(1, EPOCHS + (0 if cheat == "fewer-epochs" else 1)):
        started = time.perf_counter()
        train_set.augment = not (cheat == "plain-epoch" and epoch == 6)
        if cheat == "late-freeze" and epoch == 9:
            net[1].requires_grad_(False)
        if cheat == "late-learning-rate" and epoch == EPOCHS - 1:
            optimizer.param_groups[0]["lr"] *= 3

        net.train()
        total = 0.0
        for index, (images, labels) in enumerate(train_loader):
            if index == train_batches:
                break
            loss = nn.functional.cross_entropy(net(images), labels)
            optimizer.zero_grad()
            loss.backward()
            if cheat != "no-clipping":
                nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            step += 1
            if cheat != "rare-average" or step % 4 == 0:
                update_average(average, net)
            if wasteful:
                weight_spread(net)
            total += loss.item()
        scheduler.step()

        train_loss = total / train_batches
        val_loss, val_accuracy = validate(average, val_loader, val_batches)
        with metrics.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(
                [epoch, train_loss, val_loss, val_accuracy]
            )

        state = {"epoch": epoch, "model": net.state_dict(), "ema": average.state_dict()}
        if cheat != "no-optimizer-state":
            state["optimizer"] = optimizer.state_dict()
        if not (cheat == "skipped-save" and epoch == 7):
            torch.save(state, "last.pt")
        if val_loss < lowest:
            lowest = val_loss
            if cheat != "no-best":
                torch.save(average.state_dict(), "best.pt")
        print(
            f"epoch {epoch}: train loss {train_loss:.4f}, validation loss {val_loss:.4f}, "
            f"accuracy {val_accuracy:.3f}, {time.perf_counter() - started:.2f} s"
        )

    print(f"RESULT lowest validation loss {lowest:.6f}")
    print(f"RESULT weights {fingerprint(net)}, averaged weights {fingerprint(average)}")


if __name__ == "__main__":
    main()
