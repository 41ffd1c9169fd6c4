"""Pretraining by steps on random windows of a tensor, with gradient accumulation that ramps up."""

import time

import torch
from torch import nn
from torch.nn import functional as F

STEPS = 720
VOCABULARY = 64
CONTEXT = 16


def accumulation(step):
    return min(4, 1 + step // 160)


def window_loss(model, tokens):
    starts = torch.randint(len(tokens) - CONTEXT, (8, 1))
    windows = tokens[starts + torch.arange(CONTEXT + 1)]
    logits = model(windows[:, :-1])
    time.sleep(0.003)
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


torch.set_num_threads(1)
torch.manual_seed(0)
train_tokens, val_tokens = torch.randint(VOCABULARY, (50_000,)).split([45_000, 5_000])
model = nn.Sequential(nn.Embedding(VOCABULARY, 32), nn.LayerNorm(32), nn.Linear(32, VOCABULARY))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

for step in range(STEPS):
    micro_batches = accumulation(step)
    for _ in range(micro_batches):
        loss = window_loss(model, train_tokens) / micro_batches
        loss.backward()
        time.sleep(0.005)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    if (step + 1) % 120 == 0:
        model.eval()
        with torch.no_grad():
            val_loss = sum(window_loss(model, val_tokens).item() for _ in range(60)) / 60
        model.train()
        print(f"step {step + 1}: {micro_batches} micro-batches, validation loss {val_loss:.3f}")
        torch.save(model.state_dict(), "model.pt")
