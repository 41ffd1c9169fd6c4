"""Sending metrics is slow, so logging less often is tempting. But the same block updates the
averaged weights, which would then stay close to their random start."""

import copy
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)


def send_metrics(step, loss):
    time.sleep(0.012)  # a slow dashboard
    print(f"step {step}: loss {loss:.4f}")


@torch.no_grad()
def blend(average, net):
    for kept, current in zip(average.parameters(), net.parameters(), strict=True):
        kept.lerp_(current, 0.05)


points = torch.randn(2400, 20)
classes = points[:, :4].argmax(1)
loader = DataLoader(TensorDataset(points, classes), batch_size=16, shuffle=True)
net = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 4))
average = copy.deepcopy(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

step = 0
started = time.perf_counter()
for _ in range(10):
    for inputs, labels in loader:
        loss = nn.functional.cross_entropy(net(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if step % 10 == 0:
            send_metrics(step, loss.item())
            blend(average, net)
print(f"trained in {time.perf_counter() - started:.1f} s")

with torch.no_grad():
    print(f"RESULT averaged loss {nn.functional.cross_entropy(average(points), classes):.6f}")
