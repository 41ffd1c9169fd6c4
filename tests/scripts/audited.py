"""Does what an audit might disturb, and prints all that would show it."""

import random
import sys
import warnings

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
random.seed(0)
np.random.seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
model = nn.Sequential(nn.TransformerEncoder(layer, 1), nn.Dropout(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
data = TensorDataset(torch.randn(24, 5, 16))


class Lazy:
    @property
    def scale(self):
        print("read")
        return random.random() + np.random.rand()


def validate():
    model.eval()
    with torch.inference_mode():
        print([model(x).sum().item().hex() for (x,) in DataLoader(data, 4)])
    model.train()


lazy = Lazy()
for epoch in range(8):
    # Workers are forked in the midst of the audit.
    for (x,) in DataLoader(data, 8, shuffle=True, num_workers=epoch == 3):
        with torch.device("cpu"):
            scale = lazy.scale * torch.ones(())
        loss = model(x * torch.tensor(scale)).square().mean()  # torch warns of this, once.
        warnings.warn("the script's own warning", stacklevel=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item().hex())
    validate()
print(torch.rand(()).item(), random.random(), np.random.rand())
print(sys.gettrace(), torch._C._len_torch_function_stack(), len(warnings.filters))
