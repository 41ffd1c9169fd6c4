"""Trains on a CUDA device: ResNet-18 under AMP, or with `ranks` a perceptron on two ranks."""

import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, TensorDataset


def train(model, data):
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler()
    for _ in range(5):
        for (x,) in DataLoader(TensorDataset(data), 4):
            with torch.autocast("cuda"):
                loss = model(x.cuda()).float().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        with torch.no_grad():
            for (x,) in DataLoader(TensorDataset(data[:16]), 4):
                model(x.cuda())
        torch.save({}, "model.pt")


def train_rank(rank, meeting):
    distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    train(nn.parallel.DistributedDataParallel(nn.Linear(512, 512).cuda()), torch.zeros(400, 512))


if __name__ == "__main__" and sys.argv[1] == "ranks":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train_rank, (Path(folder, "meeting").as_uri(),), 2)
elif __name__ == "__main__":
    from torchvision.models import resnet18

    train(resnet18().cuda(), torch.zeros(400, 3, 32, 32))
