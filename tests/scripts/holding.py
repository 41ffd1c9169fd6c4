"""Makes a large temporary on one line. With `fail`, its loss asks for more than any machine has."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Sequential(nn.Linear(64, 512), nn.Tanh()), nn.Linear(512, 1))

    def forward(self, x):
        with torch.no_grad():
            x = (x[:, :, None] - x[:, None]).amax(2)  # <- temporary
        return self.blocks(x)


model = Net()
optimizer = torch.optim.Adam(model.parameters())
older = [torch.ones(1) for _ in range(3000)]
for step, x in enumerate(DataLoader(torch.randn(16 * 8, 100, 64), 8)):
    scores = model(x)
    if "fail" in sys.argv:
        torch.empty(2**50)
    optimizer.zero_grad()
    scores.mean().backward()
    optimizer.step()
    if step == 7:
        older.clear()  # The allocator would warn of these, since they predate the trace.
