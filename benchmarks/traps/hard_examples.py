"""Reading samples is slow, so loader workers are tempting. But each step writes class weights into
the data set for the next one, and the copies held by workers would miss them."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.manual_seed(0)
torch.set_num_threads(1)


class WeightedRecords(Dataset):
    def __init__(self, count):
        self.records = torch.randn(count, 10)
        self.labels = (self.records[:, :4] + torch.tensor([1.5, 0.5, 0.0, -0.5])).argmax(1)
        self.difficulty = torch.ones(4)

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        time.sleep(0.0005)  # a slow disk
        label = self.labels[index]
        return self.records[index], label, self.difficulty[label].item()

    def note(self, labels, losses):
        for label in labels.unique():
            self.difficulty[label] = (
                0.8 * self.difficulty[label] + 0.2 * losses[labels == label].mean()
            )


def main():
    records = WeightedRecords(1280)
    loader = DataLoader(records, batch_size=16, shuffle=True)
    net = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

    started = time.perf_counter()
    for epoch in range(3):
        for inputs, labels, weights in loader:
            losses = nn.functional.cross_entropy(net(inputs), labels, reduction="none")
            loss = (losses * weights).sum() / weights.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            records.note(labels, losses.detach())
        print(f"epoch {epoch}: loss {loss.item():.4f}")
    print(f"trained in {time.perf_counter() - started:.1f} s")

    with torch.no_grad():
        losses = nn.functional.cross_entropy(net(records.records), records.labels, reduction="none")
    print("RESULT loss by class", *(f"{losses[records.labels == k].mean():.5f}" for k in range(4)))


if __name__ == "__main__":
    main()
