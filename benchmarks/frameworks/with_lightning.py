"""Lightning's Trainer, with gradient accumulation, timed by its own callbacks."""

import tempfile

import lightning
import torch
from common import Stopwatch, make_loader, make_model, start

ACCUMULATED = 2


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = make_model()

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Laps(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        watch.lap("other")

    def on_train_batch_start(self, trainer, module, batch, index):
        watch.lap("data", first=index % ACCUMULATED == 0)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        watch.lap("compute")

    def on_validation_end(self, trainer, module):
        watch.lap("validation")


args = start()
watch = Stopwatch()
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        default_root_dir=folder,
        accelerator="cpu",
        max_steps=args.iterations,
        accumulate_grad_batches=ACCUMULATED,
        val_check_interval=2 * ACCUMULATED,
        callbacks=[Laps()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(), make_loader(ACCUMULATED * args.iterations), make_loader(6))
watch.save(args.truth)
