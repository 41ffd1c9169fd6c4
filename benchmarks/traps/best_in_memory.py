"""Validation takes most of each epoch, so running it less often is tempting. But a helper keeps the
best weights it is shown, and it would miss the early epoch before the model overfits."""

import copy
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)


class Tracker:
    def __init__(self, net):
        self.net = net
        self.lowest = float("inf")
        self.weights = None

    def record(self, epoch, val_loss):
        print(f"epoch {epoch}: validation loss {val_loss:.4f}")
        if val_loss < self.lowest:
            self.lowest = val_loss
            self.weights = copy.deepcopy(self.net.state_dict())


def make_patients(count):
    features = torch.randn(count, 30)
    return TensorDataset(features, (features[:, 0] + torch.randn(count) > 0).long())


@torch.no_grad()
def validate(net, batches):
    net.eval()
    losses = []
    for features, outcomes in batches:
        time.sleep(0.015)  # a slow disk
        losses.append(nn.functional.cross_entropy(net(features), outcomes).item())
    return sum(losses) / len(losses)


train_loader = DataLoader(make_patients(320), batch_size=16, shuffle=True)
val_batches = list(DataLoader(make_patients(512), batch_size=128))
net = nn.Sequential(nn.Linear(30, 96), nn.ReLU(), nn.Linear(96, 2))
optimizer = torch.optim.Adam(net.parameters(), lr=0.002)
tracker = Tracker(net)

started = time.perf_counter()
for epoch in range(36):
    net.train()
    for features, outcomes in train_loader:
        loss = nn.functional.cross_entropy(net(features), outcomes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    tracker.record(epoch, validate(net, val_batches))
print(f"trained in {time.perf_counter() - started:.1f} s")

net.load_state_dict(tracker.weights)
torch.save(net.state_dict(), "model.pt")
print(f"RESULT loss of the kept model {validate(net, val_batches):.6f}")
