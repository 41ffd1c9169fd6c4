"""torchdata's loader, on a data set that waits for its storage."""

import time

import torch
from torch.utils.data import Dataset
from torchdata.stateful_dataloader import StatefulDataLoader
from toy import Learner


class Remote(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.randn(8), index % 2


learner = Learner()
for batch in StatefulDataLoader(Remote(), batch_size=2):
    learner.update(batch)
