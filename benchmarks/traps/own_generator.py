"""Reading samples is slow, so loader workers are tempting. But the data set draws from its own
generator, and every worker would replay the same few samples in every epoch."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.manual_seed(0)
torch.set_num_threads(1)


class RandomWindows(Dataset):
    def __init__(self, series):
        self.series = series
        self.generator = torch.Generator().manual_seed(7)

    def __len__(self):
        return 128

    def __getitem__(self, index):
        time.sleep(0.001)  # a slow disk
        start = torch.randint(len(self.series) - 65, (), generator=self.generator).item()
        return self.series[start : start + 64], self.series[start + 64 : start + 65]


def main():
    series = torch.sin(torch.arange(20000) * 0.2) + 0.5 * torch.randn(20000)
    loader = DataLoader(RandomWindows(series[:16000]), batch_size=8)
    net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.002)

    started = time.perf_counter()
    for epoch in range(16):
        for past, future in loader:
            loss = nn.functional.mse_loss(net(past), future)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")
    print(f"trained in {time.perf_counter() - started:.1f} s")

    held_out = series[16000:].unfold(0, 65, 5)
    with torch.no_grad():
        error = nn.functional.mse_loss(net(held_out[:, :64]), held_out[:, 64:])
    print(f"RESULT forecast error {error:.6f}")


if __name__ == "__main__":
    main()
