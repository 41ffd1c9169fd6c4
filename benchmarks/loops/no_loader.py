"""No DataLoader: one function makes the batches, for training and for validation."""

import torch
import torch.nn.functional as F
from common import BATCH_SIZE, Stopwatch, Tones, make_model, start


def get_batch(split):
    rows = [splits[split][i] for i in torch.randint(len(splits[split]), (BATCH_SIZE,)).tolist()]
    return torch.stack([x for x, _ in rows]), torch.tensor([y for _, y in rows])


@torch.no_grad()
def estimate_loss():
    model.eval()
    losses = []
    for _ in range(2):
        x, y = get_batch("val")
        losses.append(F.cross_entropy(model(x), y).item())
    model.train()
    return sum(losses) / len(losses)


args = start()
splits = {"train": Tones(100), "val": Tones(10)}
model = make_model(width=512)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

watch = Stopwatch()
for iter_num in range(1, args.iterations + 1):
    X, Y = get_batch("train")
    watch.lap("data", first=True)
    loss = F.cross_entropy(model(X), Y)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    watch.lap("compute")
    if iter_num % 5 == 0:
        val_loss = estimate_loss()
        watch.lap("validation")
        print(f"step {iter_num}: val loss {val_loss:.4f}")
        watch.lap("logging")
watch.save(args.truth)
