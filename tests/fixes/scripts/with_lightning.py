"""Lightning with accumulated batches. Its argument names the work that is done too often."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import lightning
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader

slow, counts = sys.argv[1], Counter()


class SlowState:
    def __reduce__(self):
        time.sleep(0.1 if slow == "checkpoint" else 0)
        return dict, ()


class Terminal:
    def write(self, text):
        counts["refreshes"] += "Epoch" in text
        time.sleep(0.01 if slow == "logging" else 0)

    def flush(self):
        pass


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)

    def training_step(self, x):
        return self.linear(x).square().mean()

    def validation_step(self, x):
        counts["validations"] += 1
        time.sleep(0.1)
        self.linear(x)

    def on_save_checkpoint(self, checkpoint):
        counts["saves"] += 1
        checkpoint["slow"] = SlowState()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(torch.randn(160, 8), 4)

    def val_dataloader(self):
        return DataLoader(torch.randn(4, 8), 4)


if slow == "cli":
    usual = {"max_steps": 23, "accumulate_grad_batches": 4, "num_sanity_val_steps": 0}
    usual |= {"enable_progress_bar": False, "logger": False, "enable_checkpointing": False}
    del sys.argv[1]
    LightningCLI(Net, Data, trainer_defaults=usual, save_config_callback=None)
    print(json.dumps(counts), flush=True)
    sys.exit()
output, sys.stdout = sys.stdout, Terminal()
if slow == "validation":
    trainer = lightning.Trainer(
        max_steps=23,
        accumulate_grad_batches=4,
        val_check_interval=8,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        logger=False,
    )
elif slow == "checkpoint":
    saver = callbacks.ModelCheckpoint(every_n_train_steps=2)
    trainer = lightning.Trainer(
        max_steps=23, accumulate_grad_batches=4, callbacks=[saver], enable_progress_bar=False
    )
else:
    bar = callbacks.TQDMProgressBar()
    trainer = lightning.Trainer(max_steps=23, accumulate_grad_batches=4, callbacks=[bar])
held_out = DataLoader(torch.randn(4, 8), 4) if slow == "validation" else None
trainer.fit(Net(), DataLoader(torch.randn(160, 8), 4), held_out)
saved = [torch.load(path, weights_only=False)["global_step"] for path in Path().rglob("*.ckpt")]
print(json.dumps({**counts, "last_saved": max(saved)}), file=output, flush=True)
