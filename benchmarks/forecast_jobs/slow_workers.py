"""Workers that read slow scans under tqdm, validation every third epoch and a long final test."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

EPOCHS = 9


class Scans(Dataset):
    def __init__(self, count, read_seconds):
        self.scans = torch.randn(count, 1, 12, 12)
        self.read_seconds = read_seconds

    def __len__(self):
        return len(self.scans)

    def __getitem__(self, index):
        oversized = index % 40 == 0
        time.sleep(self.read_seconds * (10 if oversized else 1))
        scan = self.scans[index]
        return scan, (scan > 0).float()


@torch.inference_mode()
def evaluate(model, loader, name, views=1):
    model.eval()
    accuracy = 0.0
    for scans, masks in tqdm(loader, desc=name):
        logits = sum(model(scans.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(views))
        time.sleep(0.008 * views)
        accuracy += ((logits > 0) == masks).float().mean().item()
    print(f"{name}: accuracy {accuracy / len(loader):.3f}")


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    train_loader = DataLoader(Scans(300, 0.006), batch_size=4, shuffle=True, num_workers=2)
    val_loader = DataLoader(Scans(120, 0.012), batch_size=4, num_workers=2)
    test_loader = DataLoader(Scans(640, 0.012), batch_size=4, num_workers=2)
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    for epoch in range(1, EPOCHS + 1):
        model.train()
        progress = tqdm(train_loader, desc=f"epoch {epoch}")
        for scans, masks in progress:
            loss = F.binary_cross_entropy_with_logits(model(scans), masks)
            optimizer.zero_grad()
            loss.backward()
            time.sleep(0.006)
            optimizer.step()
            progress.set_postfix(loss=loss.item(), refresh=False)
        if epoch % 3 == 0:
            evaluate(model, val_loader, "validation")
            torch.save(model.state_dict(), f"epoch_{epoch}.pt")
    evaluate(model, test_loader, "test", views=4)


if __name__ == "__main__":
    main()
