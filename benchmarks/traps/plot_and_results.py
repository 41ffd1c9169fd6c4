"""Drawing the curve takes most of each epoch, so drawing it once at the end is tempting. But the
helper also appends a row to the results file, which would keep only the last epoch."""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)

plt.switch_backend("agg")
RESULTS = Path("results.csv")


def plot_progress(history):
    plt.figure(figsize=(6, 4))
    plt.plot(history)
    plt.xlabel("epoch")
    plt.ylabel("loss")
    plt.savefig("curve.png")
    plt.close()
    with RESULTS.open("a") as file:
        file.write(f"{len(history)},{history[-1]:.6f}\n")


positions = torch.rand(480, 2) * 4 - 2
heights = positions.prod(1, keepdim=True).sin()
loader = DataLoader(TensorDataset(positions, heights), batch_size=16, shuffle=True)
net = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.03)
RESULTS.write_text("epoch,loss\n")

history = []
started = time.perf_counter()
for _ in range(16):
    total = 0.0
    for inputs, targets in loader:
        loss = nn.functional.mse_loss(net(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    history.append(total / len(loader))
    plot_progress(history)
print(f"trained in {time.perf_counter() - started:.1f} s")

print("RESULT", *RESULTS.read_text().split())
