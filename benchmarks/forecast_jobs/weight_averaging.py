"""Weight averaging over the last epochs, each with a batch-norm pass and a second validation."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import SWALR, AveragedModel, update_bn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 12
AVERAGE_FROM = 8


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(30, 40), nn.BatchNorm1d(40), nn.ReLU())
        self.head = nn.Linear(40, 4)

    def forward(self, x):
        time.sleep(2.5e-4 * len(x))
        return self.head(self.body(x))


def make_loader(samples, shuffle=False):
    x = torch.randn(samples, 30)
    return DataLoader(TensorDataset(x, x[:, :4].argmax(1)), batch_size=32, shuffle=shuffle)


@torch.no_grad()
def accuracy(model, loader):
    model.eval()
    return sum((model(x).argmax(1) == y).sum().item() for x, y in loader) / len(loader.dataset)


torch.set_num_threads(1)
torch.manual_seed(0)
train_loader, val_loader = make_loader(2048, shuffle=True), make_loader(640)
model = Net()
averaged = AveragedModel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
constant = SWALR(optimizer, swa_lr=0.02, anneal_epochs=2)

for epoch in range(EPOCHS):
    model.train()
    for x, y in train_loader:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        time.sleep(3.5e-4 * len(x))
        optimizer.step()
    print(f"epoch {epoch}: accuracy {accuracy(model, val_loader):.3f}")
    if epoch < AVERAGE_FROM:
        cosine.step()
    else:
        constant.step()
        averaged.update_parameters(model)
        update_bn(train_loader, averaged)
        print(f"epoch {epoch}: averaged accuracy {accuracy(averaged, val_loader):.3f}")

torch.save(averaged.module.state_dict(), "averaged.pt")
