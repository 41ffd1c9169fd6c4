"""What was left behind by a hunt for a NaN."""

import json
import time

import torch

THREADS = 512

torch.set_num_threads(THREADS)
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
model.register_forward_hook(lambda *_: time.sleep(0.1))  # Compute leads, on a busy machine too.
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
checked = 0
for x in torch.utils.data.DataLoader(torch.randn(24, 8), 4):
    with torch.autograd.detect_anomaly():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        checked += torch.is_anomaly_enabled()
    optimizer.step()
print(json.dumps({"loss": loss.item(), "checked": checked, "threads": torch.get_num_threads()}))
