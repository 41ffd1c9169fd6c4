"""The Hugging Face Trainer on a tiny BERT, timed by its own callbacks."""

import tempfile

import torch
import transformers
from common import Stopwatch, Tones, start


class Sentences(Tones):
    def __getitem__(self, index):
        spectrum, label = super().__getitem__(index)
        return {"input_ids": (spectrum[:16].abs() * 30).long() % 100, "labels": torch.tensor(label)}


class Laps(transformers.TrainerCallback):
    def on_epoch_begin(self, *_, **__):
        watch.lap("other")

    def on_step_begin(self, *_, **__):
        watch.lap("data", first=True)

    def on_step_end(self, *_, **__):
        watch.lap("compute")

    def on_evaluate(self, *_, **__):
        watch.lap("validation")

    def on_save(self, *_, **__):
        watch.lap("checkpoint")


args = start()
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
config = transformers.BertConfig(vocab_size=100, num_hidden_layers=2, num_labels=10, **sizes)
watch = Stopwatch()
with tempfile.TemporaryDirectory() as folder:
    options = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=args.iterations,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=6,
        disable_tqdm=True,
        report_to="none",
    )
    transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        options,
        train_dataset=Sentences(args.iterations, takes=8),
        eval_dataset=Sentences(3, takes=8),
        callbacks=[Laps()],
    ).train()
watch.save(args.truth)
