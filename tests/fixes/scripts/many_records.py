"""A data set of Python objects, which a worker reads."""

import json

import torch
from torch.utils.data import DataLoader, Dataset


class Boxes(Dataset):
    def __init__(self):
        self.records = [
            {"size": number / 2000, "notes": f"{number:4000}"} for number in range(20_000)
        ]

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return torch.tensor([self.records[index]["size"]])


torch.manual_seed(0)
boxes, model = Boxes(), torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for _, x in zip(range(14), DataLoader(boxes, 4, shuffle=True, num_workers=1), strict=False):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
print(json.dumps({"loss": loss.item()}))
