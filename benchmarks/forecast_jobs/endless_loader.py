"""A step counter over an endless loader; evaluation, samples and saves have their own periods."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

TOTAL_STEPS = 1100
EVAL_EVERY = 150
SAVE_EVERY = 250
SAMPLE_EVERY = 400


def forever(loader):
    while True:
        yield from loader


def denoising_loss(model, clean):
    noise = torch.randn_like(clean)
    time.sleep(0.004)
    return F.mse_loss(model(clean + noise), noise)


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    losses = [denoising_loss(model, clean).item() for clean in loader]
    model.train()
    return sum(losses) / len(losses)


@torch.no_grad()
def sample(model, steps=400):
    x = torch.randn(32, 24)
    for _ in range(steps):
        x -= model(x) / steps
        time.sleep(0.004)
    return x


def save(model, optimizer, step):
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save(state, "last.pt")
    time.sleep(0.5)  # The copy to remote storage.


torch.set_num_threads(1)
torch.manual_seed(0)
batches = forever(DataLoader(torch.randn(4160, 24), batch_size=32, shuffle=True))
val_loader = DataLoader(torch.randn(2880, 24), batch_size=32)
model = nn.Sequential(nn.Linear(24, 64), nn.SiLU(), nn.Linear(64, 24))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

step = 0
while True:
    loss = denoising_loss(model, next(batches))
    loss.backward()
    time.sleep(0.007)
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step % EVAL_EVERY == 0:
        print(f"step {step}: validation loss {evaluate(model, val_loader):.3f}")
    if step % SAMPLE_EVERY == 0:
        torch.save(sample(model), f"samples_{step}.pt")
    if step % SAVE_EVERY == 0:
        save(model, optimizer, step)
    if step >= TOTAL_STEPS:
        break
save(model, optimizer, step)
