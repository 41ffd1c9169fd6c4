"""Five-fold cross-validation over tensors, without a DataLoader, then a refit on all rows."""

import time

import torch
from torch import nn
from torch.nn import functional as F

FOLDS = 5
EPOCHS = 4
BATCH_SIZE = 32


def fit(x, y, epochs):
    time.sleep(2e-4 * len(x))  # Fitting the feature encoders on these rows.
    model = nn.Sequential(nn.Linear(20, 48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        order = torch.randperm(len(x))
        for start in range(0, len(x), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            optimizer.zero_grad()
            F.mse_loss(model(x[rows]), y[rows]).backward()
            time.sleep(3.5e-4 * len(rows))
            optimizer.step()
    return model.eval()


@torch.no_grad()
def score(model, x, y):
    time.sleep(2e-4 * len(x))
    return F.mse_loss(model(x), y).item()


torch.set_num_threads(1)
torch.manual_seed(0)
features = torch.randn(2200, 20)
targets = features[:, :3].sum(1, keepdim=True) + 0.1 * torch.randn(2200, 1)
fold_of = torch.arange(len(features)) % FOLDS

for fold in range(FOLDS):
    held_out = fold_of == fold
    model = fit(features[~held_out], targets[~held_out], EPOCHS)
    print(f"fold {fold}: error {score(model, features[held_out], targets[held_out]):.4f}")

torch.save(fit(features, targets, EPOCHS + 2).state_dict(), "final.pt")
