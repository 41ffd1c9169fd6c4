"""Saving is slow, so saving less often is tempting. But the loop returns to the latest checkpoint
after a loss spike, and an older one would throw away much of what was learned."""

import time

import torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)

CHECKPOINT = "recovery.pt"


def save_state():
    torch.save({"net": net.state_dict(), "optimizer": optimizer.state_dict()}, CHECKPOINT)
    time.sleep(0.03)  # a slow disk


def restore_state():
    state = torch.load(CHECKPOINT)
    net.load_state_dict(state["net"])
    optimizer.load_state_dict(state["optimizer"])


inputs = torch.randn(1200, 16, 24)
targets = inputs @ torch.randn(24, 1) / 5
targets[[470, 890, 1170]] *= 100  # damaged batches
net = nn.Sequential(nn.Linear(24, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.0002, momentum=0.8)
save_state()

started = time.perf_counter()
for step in range(1200):
    loss = nn.functional.mse_loss(net(inputs[step]), targets[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if loss.item() > 50:
        print(f"step {step}: loss spike, going back")
        restore_state()
    if (step + 1) % 20 == 0:
        save_state()
print(f"trained in {time.perf_counter() - started:.1f} s")

with torch.no_grad():
    print(f"RESULT error {nn.functional.mse_loss(net(inputs[:100]), targets[:100]):.6f}")
