"""The Hugging Face Trainer. Its argument names the work that is done too often."""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers

slow, steps = sys.argv[1], defaultdict(list)


class SlowState:
    def __reduce__(self):
        time.sleep(0.1 if slow == "checkpoint" else 0)
        return dict, ()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)

    def forward(self, x, labels):
        time.sleep(0.1 if slow == "validation" and not self.training else 0)
        return {"loss": (self.linear(x) - labels).square().mean()}


class Counting(transformers.TrainerCallback):
    def on_evaluate(self, _, state, *__, **___):
        steps["validated"].append(state.global_step)

    def on_save(self, _, state, *__, **___):
        steps["saved"].append(state.global_step)
        torch.save(SlowState(), "extra.pt")


rows = [{"x": torch.randn(8), "labels": torch.ones(1)} for _ in range(32)]
if slow == "validation":
    options = transformers.TrainingArguments(
        "out",
        max_steps=23,
        gradient_accumulation_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        disable_tqdm=True,
    )
elif sys.argv[2:]:
    if not (file := Path(sys.argv[2])).exists():
        given = {"output_dir": "out", "max_steps": 23, "gradient_accumulation_steps": 2}
        given |= {"save_strategy": "epoch", "disable_tqdm": True}
        file.write_text(json.dumps(given, indent=2))
    (options,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_json_file(file)
else:
    options = transformers.TrainingArguments(
        "out", max_steps=23, gradient_accumulation_steps=2, save_strategy="epoch", disable_tqdm=True
    )
transformers.Trainer(
    Net(), options, train_dataset=rows, eval_dataset=rows[:8], callbacks=[Counting()]
).train()
print(json.dumps(steps))
