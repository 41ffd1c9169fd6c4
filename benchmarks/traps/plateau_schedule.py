"""Validation takes most of each epoch, so running it less often is tempting. But its loss drives
the scheduler, which would then lower the learning rate too late."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)


def make_rows(count):
    features = torch.randn(count, 12)
    return TensorDataset(features, features[:, :3].sum(1, keepdim=True) + torch.randn(count, 1))


def evaluate(net, batches):
    net.eval()
    total = 0.0
    with torch.no_grad():
        for features, targets in batches:
            time.sleep(0.012)  # a slow disk
            total += criterion(net(features), targets).item()
    return total / len(batches)


train_loader = DataLoader(make_rows(640), batch_size=16, shuffle=True)
val_batches = list(DataLoader(make_rows(256), batch_size=64))
net = nn.Sequential(nn.Linear(12, 48), nn.Tanh(), nn.Linear(48, 1))
criterion = nn.MSELoss()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=2)

started = time.perf_counter()
for epoch in range(40):
    net.train()
    for features, targets in train_loader:
        loss = criterion(net(features), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    val_loss = evaluate(net, val_batches)
    scheduler.step(val_loss)
    print(f"epoch {epoch}: validation loss {val_loss:.4f}")
print(f"trained in {time.perf_counter() - started:.1f} s")

print(f"RESULT learning rate {optimizer.param_groups[0]['lr']:.6g}")
print(f"RESULT validation loss {evaluate(net, val_batches):.6f}")
