"""Validation is slow and only printed, so running it less often is tempting. But it runs in
training mode, and each pass moves the batch norm statistics that the final model uses."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)


def make_batches(count, shift):
    readings = torch.randn(count, 16)
    labels = (readings[:, 0] > readings[:, 1]).long()
    return list(DataLoader(TensorDataset(readings + shift, labels), batch_size=32))


@torch.no_grad()
def accuracy(net, batches):
    hits = []
    for readings, labels in batches:
        time.sleep(0.01)  # a slow disk
        hits.append(net(readings).argmax(1) == labels)
    return torch.cat(hits).float().mean().item()


lab_batches = make_batches(960, 0.0)
field_batches = make_batches(192, torch.tensor([0.8, -0.8]).repeat(8))
net = nn.Sequential(
    nn.BatchNorm1d(16, momentum=0.005), nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2)
)
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

started = time.perf_counter()
for epoch in range(36):
    for readings, labels in lab_batches:
        loss = nn.functional.cross_entropy(net(readings), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    val_accuracy = accuracy(net, field_batches)
    print(f"epoch {epoch}: validation accuracy {val_accuracy:.3f}")
print(f"trained in {time.perf_counter() - started:.1f} s")

net.eval()
print(f"RESULT field accuracy {accuracy(net, field_batches):.4f}")
print(f"RESULT size of the running mean {net[0].running_mean.norm():.5f}")
