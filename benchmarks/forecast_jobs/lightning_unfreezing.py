"""Lightning fine-tuning: a callback unfreezes the backbone block by block, then a test runs."""

import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = [nn.Sequential(nn.Linear(32, 32), nn.GELU()) for _ in range(4)]
        self.backbone = nn.Sequential(*blocks).requires_grad_(False)
        self.head = nn.Linear(32, 5)

    def forward(self, x):
        time.sleep(0.002 * len(self.backbone))
        return self.head(self.backbone(x))

    def training_step(self, batch):
        x, y = batch
        return F.cross_entropy(self(x), y)

    def on_after_backward(self):
        time.sleep(0.005 * sum(block[0].weight.requires_grad for block in self.backbone))

    def validation_step(self, batch):
        x, y = batch
        self.log("val_loss", F.cross_entropy(self(x), y))

    def test_step(self, batch):
        x, y = batch
        self.log("test_loss", F.cross_entropy(self(x), y))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


class GradualUnfreezing(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        blocks = trainer.current_epoch // 2
        if blocks:
            module.backbone[-blocks:].requires_grad_(True)


def make_loader(samples, shuffle=False):
    data = TensorDataset(torch.randn(samples, 32), torch.randint(5, (samples,)))
    return DataLoader(data, batch_size=16, shuffle=shuffle)


torch.set_num_threads(1)
lightning.seed_everything(0)
model = Classifier()
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=10,
    callbacks=[GradualUnfreezing(), ModelCheckpoint("checkpoints", save_last=True)],
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(model, make_loader(1120, shuffle=True), make_loader(240))
trainer.test(model, make_loader(960))
