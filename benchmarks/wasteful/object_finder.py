"""Trains an open-vocabulary detector that matches image regions to text queries.

After huggingface/transformers#20163.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
CLASSES, TOKENS, VOCAB, WIDTH = 16, 8, 300, 64
torch.manual_seed(0)


class TextTower(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.position = nn.Parameter(0.1 * torch.randn(TOKENS, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 256, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, tokens):
        return self.layers(self.embed(tokens) + self.position).mean(1)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.text = TextTower()
        self.vision = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=4), nn.GELU(), nn.Conv2d(32, WIDTH, 2, stride=2)
        )

    def forward(self, images, queries):
        regions = F.normalize(self.vision(images).flatten(2), dim=1)
        phrases = self.text(queries.flatten(0, 1))  # here
        phrases = F.normalize(phrases, dim=1).view(len(queries), -1, WIDTH)
        return 10 * phrases @ regions


def main():
    prompts = torch.randint(VOCAB, (CLASSES, TOKENS))
    labels = torch.randint(CLASSES, (480, 4, 4))
    sprites = torch.randn(CLASSES, 3, 8, 8)
    images = sprites[labels].permute(0, 3, 1, 4, 2, 5).reshape(-1, 3, 32, 32)
    images = images + 2 * torch.randn_like(images)
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    start = time.perf_counter()
    for epoch in range(4):
        for batch in torch.randperm(len(images)).split(24):
            queries = prompts[None] if FIXED else prompts.repeat(len(batch), 1, 1)
            loss = F.cross_entropy(model(images[batch], queries), labels[batch].flatten(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
