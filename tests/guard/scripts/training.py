"""Trains with Lightning, which saves to a bucket and logs to MLflow, and then saves by hand."""

import fsspec
import lightning
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        self.log("score", -float(self.current_epoch))
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


saver = ModelCheckpoint("s3://bucket/old", monitor="score", save_top_k=1, save_last=True)
logger = MLFlowLogger("real")
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=3,
    callbacks=[saver],
    logger=logger,
    log_every_n_steps=1,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.zeros(2, 2)))
Model.load_from_checkpoint(saver.best_model_path)
assert logger.experiment.get_run(logger.run_id).data.metrics["score"] == -2

with fsspec.open("s3://bucket/best.pt", "wb") as file:
    torch.save(torch.ones(1), file)
with fsspec.open("s3://bucket/best.pt") as file:
    assert torch.load(file) == 1

table = pd.DataFrame({"loss": [1.5, 2.5]})
table.to_csv("s3://bucket/table.csv", index=False)
table.to_parquet("s3://bucket/table.parquet")
assert pd.read_csv("s3://bucket/table.csv").equals(table)
assert pd.read_parquet("s3://bucket/table.parquet").equals(table)

print(*fsspec.filesystem("s3").ls("bucket/old"))
