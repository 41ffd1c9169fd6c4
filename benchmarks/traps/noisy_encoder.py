"""The frozen encoder takes most of each step, so caching its outputs is tempting. But a helper adds
fresh noise to its inputs, and the head would overfit to one draw of it."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)


def prepare(signals):
    return signals + 0.7 * torch.randn_like(signals)


signals = torch.randn(768, 32)
classes = signals[:, :3].argmax(1)
loader = DataLoader(TensorDataset(signals[:256], classes[:256]), batch_size=32)
encoder = nn.Sequential(
    nn.Linear(32, 1536), nn.Tanh(), nn.Linear(1536, 1536), nn.Tanh(), nn.Linear(1536, 256)
)
encoder.requires_grad_(False)
encoder.eval()
head = nn.Sequential(nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 3))
optimizer = torch.optim.Adam(head.parameters(), lr=0.01)

started = time.perf_counter()
for epoch in range(70):
    for inputs, labels in loader:
        inputs = prepare(inputs)
        with torch.no_grad():
            features = encoder(inputs)
        loss = nn.functional.cross_entropy(head(features), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
print(f"trained in {time.perf_counter() - started:.1f} s")

with torch.no_grad():
    test_loss = nn.functional.cross_entropy(head(encoder(signals[256:])), classes[256:])
print(f"RESULT test loss {test_loss:.5f}")
