"""A job too long to run whole, which draws random numbers everywhere."""

import argparse
import random
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
for name, default in {"workers": 0, "validate-every": 1, "late-epoch": 99, "epochs": 12}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
for name in ("persistent", "double"):
    parser.add_argument(f"--{name}", action="store_true")
args = parser.parse_args()
print(args)


class Noisy(Dataset):
    shift = 0

    def __init__(self, length):
        self.points = torch.randn(length, 4)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        noise = torch.rand(4) + random.random() + np.random.rand()
        return self.points[index] + noise + self.shift, self.points[index].sum()


def validate():
    torch.rand(3)
    with torch.no_grad():
        return sum((model(x)[:, 0] - y).abs().mean().item() for x, y in held_out)


data = Noisy(20_000)
options = {"num_workers": args.workers, "persistent_workers": args.persistent}
loader, held_out = DataLoader(data, 4, True, **options), DataLoader(Noisy(2000), 4, **options)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(args.epochs):
    started, data.shift = time.time(), int(epoch >= 8)
    if epoch == args.late_epoch:
        optimizer.param_groups[0]["lr"] /= 2
    for x, y in loader:
        errors = model(x)[:, 0] - y
        loss = (errors.double() if args.double else errors).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.002)
    if (epoch + 1) % args.validate_every == 0:
        print(f"epoch {epoch} error {validate():.5f} {time.time() - started:.4f}")
torch.save(model.state_dict(), "last.pt")
