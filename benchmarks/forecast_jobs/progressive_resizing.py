"""Progressive resizing: images grow twice during training, and the batch shrinks to fit."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

STAGES = {0: (16, 16), 5: (24, 16), 9: (32, 8)}  # First epoch: image size, batch size.
EPOCHS = 12

torch.set_num_threads(1)
torch.manual_seed(0)
train_set = TensorDataset(torch.randn(800, 3, 32, 32), torch.randint(10, (800,)))
val_set = TensorDataset(torch.randn(160, 3, 32, 32), torch.randint(10, (160,)))
val_loader = DataLoader(val_set, batch_size=16)
model = nn.Sequential(
    nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for epoch in range(EPOCHS):
    if epoch in STAGES:
        size, batch_size = STAGES[epoch]
        train_loader = DataLoader(train_set, batch_size=batch_size, shuffle=True)
    model.train()
    for images, labels in train_loader:
        images = F.interpolate(images, size=size)
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        time.sleep(1.1e-6 * images.numel())
        optimizer.step()

    model.eval()
    correct = 0
    with torch.no_grad():
        for images, labels in val_loader:
            images = F.interpolate(images, size=size)
            correct += (model(images).argmax(1) == labels).sum().item()
            time.sleep(0.4e-6 * images.numel())
    print(f"epoch {epoch}: size {size}, accuracy {correct / len(val_set):.3f}")

torch.save(model.state_dict(), "model.pt")
