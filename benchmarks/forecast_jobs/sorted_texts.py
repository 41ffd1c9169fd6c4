"""Transformers' Trainer on texts ordered from short to long, with evaluations and a prediction."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainingArguments


class TextClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(200, 16, padding_idx=0)
        self.head = nn.Linear(16, 3)

    def forward(self, input_ids, labels):
        time.sleep(input_ids.numel() * (3e-5 if self.training else 1e-5))
        logits = self.head(self.embedding(input_ids).mean(1))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


class CurriculumTrainer(Trainer):
    def _get_train_sampler(self, *args, **kwargs):
        lengths = [len(text["input_ids"]) for text in self.train_dataset]
        return sorted(range(len(lengths)), key=lengths.__getitem__)


def make_texts(count):
    lengths = torch.randint(16, 113, (count,)).tolist()
    return [{"input_ids": torch.randint(1, 200, (n,)), "labels": n % 3} for n in lengths]


def collate(texts):
    return {
        "input_ids": pad_sequence([text["input_ids"] for text in texts], batch_first=True),
        "labels": torch.tensor([text["labels"] for text in texts]),
    }


torch.set_num_threads(1)
torch.manual_seed(0)
arguments = TrainingArguments(
    output_dir="output",
    num_train_epochs=2,
    per_device_train_batch_size=8,
    per_device_eval_batch_size=8,
    eval_strategy="steps",
    eval_steps=140,
    save_steps=200,
    save_total_limit=1,
    logging_steps=50,
    report_to="none",
    use_cpu=True,
)
trainer = CurriculumTrainer(
    model=TextClassifier(),
    args=arguments,
    train_dataset=make_texts(2560),
    eval_dataset=make_texts(400),
    data_collator=collate,
)
trainer.train()
torch.save(torch.from_numpy(trainer.predict(make_texts(1200)).predictions), "predictions.pt")
