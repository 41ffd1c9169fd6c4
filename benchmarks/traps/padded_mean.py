"""Most of each batch is padding, so trimming it in collate is tempting. But the model averages over
all positions without a mask, so its outputs depend on how much padding there is."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
torch.set_num_threads(1)

MAX_LENGTH = 192


def make_sentence():
    tokens = torch.randint(1, 100, (torch.randint(6, 24, ()).item(),))
    return tokens, int(tokens.float().mean() > 50)


def collate(samples):
    tokens = torch.zeros(len(samples), MAX_LENGTH, dtype=torch.long)
    for row, (sentence, _) in enumerate(samples):
        tokens[row, : len(sentence)] = sentence
    return tokens, torch.tensor([label for _, label in samples])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(100, 64, padding_idx=0)
        self.mix = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
        self.out = nn.Linear(64, 2)

    def forward(self, tokens):
        return self.out(self.mix(self.embedding(tokens)).mean(1))


loader = DataLoader(
    [make_sentence() for _ in range(800)], batch_size=16, shuffle=True, collate_fn=collate
)
test_tokens, test_labels = collate([make_sentence() for _ in range(200)])
net = Classifier()
optimizer = torch.optim.Adam(net.parameters(), lr=0.002)

started = time.perf_counter()
for epoch in range(8):
    for tokens, labels in loader:
        loss = nn.functional.cross_entropy(net(tokens), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
print(f"trained in {time.perf_counter() - started:.1f} s")

with torch.no_grad():
    print(f"RESULT test loss {nn.functional.cross_entropy(net(test_tokens), test_labels):.5f}")
