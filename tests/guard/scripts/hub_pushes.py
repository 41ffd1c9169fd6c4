"""Pushes to the hub by each of the usual ways."""

import huggingface_hub as hub
import torch
from transformers import BertConfig, Trainer, TrainingArguments


class Model(torch.nn.Linear):
    config = BertConfig()

    def forward(self, x):
        return {"loss": super().forward(x).sum()}


url = hub.create_repo("table", repo_type="dataset")
assert (type(url), url.repo_id, url.repo_type) == (hub.RepoUrl, "me/table", "dataset")
added = hub.CommitOperationAdd("model.txt", b"barely trained")
commit = hub.create_commit("me/model", [added], commit_message="weights", create_pr=True)
assert (type(commit), commit.commit_message, commit.pr_num) == (hub.CommitInfo, "weights", 1)
future = hub.HfApi().upload_folder(repo_id="me/model", folder_path=".", run_as_future=True)
assert future.done()
assert future.result().repo_url.repo_id == "me/model"
hub.create_branch("me/model", branch="next")
hub.create_tag("me/model", tag="v1")
hub.delete_file("model.txt", "me/model")
BertConfig().push_to_hub("config")

fs = hub.HfFileSystem()
fs.write_text("hf://me/model/note.txt", "note")
assert fs.read_text("me/model/note.txt") == "note"

arguments = TrainingArguments(
    "out", max_steps=3, save_steps=1, push_to_hub=True, report_to="none", use_cpu=True
)
trainer = Trainer(Model(4, 4), arguments, train_dataset=[{"x": torch.zeros(4)}] * 24)
trainer.train()
assert trainer.push_to_hub().repo_url.repo_id == "me/out"
