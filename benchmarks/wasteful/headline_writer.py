"""Trains a recurrent decoder with attention to write a headline for a news article.

After pytorch/examples#107.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
VOCAB, ARTICLE, HEADLINE, WIDTH = 200, 160, 12, 256
torch.manual_seed(0)


class Summariser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 32)
        self.position = nn.Parameter(0.5 * torch.randn(ARTICLE, 32))
        self.encoder = nn.Conv1d(32, WIDTH, 3, padding=1)
        self.key = nn.Linear(WIDTH, WIDTH, bias=False)
        self.query = nn.Linear(64, WIDTH)
        self.cell = nn.GRUCell(32 + WIDTH, 64)
        self.out = nn.Linear(64, VOCAB)

    def forward(self, article, previous):
        source = (self.embed(article) + self.position).transpose(1, 2)
        memory = self.encoder(source).tanh().transpose(1, 2).contiguous()
        state = memory.new_zeros(len(article), 64)
        if FIXED:
            keys = self.key(memory)
        states = []
        for word in self.embed(previous).unbind(1):
            if not FIXED:
                keys = self.key(memory)  # here
            scores = self.query(state)[:, None] @ keys.transpose(1, 2) / WIDTH**0.5
            context = (scores.softmax(-1) @ memory)[:, 0]
            state = self.cell(torch.cat([word, context], 1), state)
            states.append(state)
        return self.out(torch.stack(states, 1))


def main():
    frequency = 1 / torch.arange(1.0, VOCAB)
    articles = 1 + torch.multinomial(frequency, 160 * ARTICLE, True).view(160, ARTICLE)
    headlines = F.pad(articles[:, :HEADLINE], (1, 0))
    model = Summariser()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    start = time.perf_counter()
    for epoch in range(4):
        for batch in torch.randperm(len(articles)).split(8):
            logits = model(articles[batch], headlines[batch, :-1])
            loss = F.cross_entropy(logits.flatten(0, 1), headlines[batch, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
