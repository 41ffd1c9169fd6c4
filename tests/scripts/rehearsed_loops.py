"""Jobs of many shapes, for rehearse.py. They cost only the fake time that they `spend`."""

import argparse
import itertools
import time
from collections import Counter

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm import tqdm

SETTINGS = {"out_of_time": {"budget_seconds": 3}, "trial": {"is_brief": True}}

spend = None
is_rehearsed = False
counts = Counter()
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
args = argparse.Namespace(epochs=30, steps=2500, save_every=3)
ROW = torch.ones(1, 2)


def count(name):
    """In a Counter, which a rehearsal may move on: only the full run's counts are read."""
    counts[name] += 1


class Stream(IterableDataset):
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return itertools.islice(itertools.repeat(ROW[0]), self.length)


def load(batches, **options):
    return DataLoader(torch.ones(batches, 2), **options)


def learn(batch=ROW, seconds=0.1):
    """The full run needs only the time and the count, and is far quicker without torch."""
    loss = model(batch).sum() if is_rehearsed else None
    spend(seconds)
    if is_rehearsed:
        loss.backward()
        optimizer.step()
    count("iterations")


@torch.no_grad()
def validate(batches, most=None):
    count("validation")
    scores = []
    for index, batch in enumerate(batches):
        if index == most:
            break
        scores.append(model(batch))
        spend(0.05)
    return torch.cat(scores)


class SlowToSave:
    def __reduce__(self):
        spend(1)
        count("checkpoint")
        return list, ()


def save(**state):
    torch.save({"model": model.state_dict(), **state}, "saved.pt")
    torch.save(SlowToSave(), "slow.pt")


def maybe_save(epoch):
    if (epoch + 1) % args.save_every == 0:
        save(epoch=epoch)


def epochs():
    loader, held_out, losses = load(100), load(60), []
    next(iter(loader))
    for epoch in range(args.epochs):
        for index, batch in enumerate(loader):
            learn(batch)
            losses.append(index)
            if index % 4 == 0:
                print(index)
        assert len(validate(held_out)) == 60
        maybe_save(epoch)
    assert (len(losses), torch.load("saved.pt")["epoch"]) == (3000, 29)


def with_workers():
    loader = load(60, num_workers=2, persistent_workers=True, shuffle=True)
    for _ in range(4):
        for batch in tqdm(loader, disable=False):
            learn(batch)


def accumulation():
    loader, step = load(400), 0
    for _ in range(args.epochs):
        for index, batch in enumerate(loader):
            model(batch).sum().backward()
            spend(0.05)
            if (index + 1) % 4 == 0:
                optimizer.step()
                count("iterations")
                step += 1
                if step % 70 == 0:
                    save()
            if step >= 650:
                return


def carried_over():
    """Batches are accumulated across the ends of epochs, under a bar that reads the time."""
    epoch, stepped, drawn = 0, -1, 0.0
    while epoch < 64:
        for index, batch in enumerate(load(30)):
            model(batch).sum().backward()
            spend(0.25)
            if (seen := index + 30 * epoch) - stepped >= 8:
                optimizer.step()
                count("iterations")
                stepped = seen
            if time.time() - drawn > 0.1:
                drawn = time.time()
        validate(load(3))
        epoch += 1


def steps():
    step = 0
    while True:
        if step % 500 == 0 and step:
            validate([ROW] * 100)
            if step % 1000 == 0:
                save()
        learn()
        step += 1
        if step > args.steps:
            break


def late_changes():
    shown = 0
    for step in tqdm(range(args.steps)):
        if step > shown:  # As a progress bar does.
            shown = step
        learn(seconds=0.3 if step >= 1777 else 0.01 + min(step, 500) / 5000)
        if step == 1234:
            spend(50)


def looked_up():
    sizes = {0: 0.02, 31: 0.2, 77: 0.05}
    for epoch in range(90):
        if epoch in sizes:
            seconds = sizes[epoch]
        for batch in load(30):
            learn(batch, seconds)


def stages():
    for seconds, length in ((0.05, 3), (0.2, 12)):
        for epoch in range(length):
            for batch in load(100):
                learn(batch, seconds * (2 if epoch in (7, 8) else 1))
    validate(load(2000))


def resumed():
    for epoch in range(90):
        if epoch < 82:
            continue
        for batch in load(200):
            learn(batch)


def folds():
    for _ in range(3):
        for _ in range(8):
            for _ in range(0, 1000, 10):
                learn()
            validate(load(3))


def caching():
    class Cached(Dataset):
        known = set()

        def __len__(self):
            return 200

        def __getitem__(self, index):
            spend(0 if index in self.known else 1)
            self.known.add(index)
            return ROW[0]

    loader = DataLoader(Cached(), shuffle=True)
    for _ in range(12):
        for batch in loader:
            learn(batch)


def restarted():
    def forever(loader):
        while True:
            yield from loader

    batches = forever(load(300))
    for step in range(args.steps):
        learn(next(batches))
        if step % 700 == 699:
            save()


def cycled():
    for step, batch in enumerate(itertools.cycle(load(300))):
        if step == args.steps:
            break
        learn(batch)


def endless_sampler():
    class Repeating(DataLoader):
        def __iter__(self):
            for _ in range(150):
                yield next(self.batches)

    loader = Repeating(torch.ones(1, 2), batch_sampler=itertools.repeat([0]))
    loader.batches = DataLoader.__iter__(loader)
    next(loader.batches)
    next(DataLoader.__iter__(Repeating(torch.ones(1, 2), batch_sampler=itertools.repeat([0]))))
    for _ in range(15):
        for batch in loader:
            learn(batch)
        validate(load(3))


def limited():
    loader = load(1000)
    for _ in range(12):
        for index, batch in enumerate(loader):
            if index >= 200:
                break
            learn(batch)
        validate(load(5000), most=40)


def stream():
    data = Stream(300)
    for _ in range(8):
        for batch in DataLoader(data):
            learn(batch)
        validate(load(3))


def two_loaders():
    def again(loader):
        while True:
            yield from loader

    labelled, unlabelled = again(load(35)), load(200)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=2400)
    for _ in range(12):
        for first, second in zip(unlabelled, labelled, strict=False):
            learn(first + second)
            schedule.step()


def with_object():
    class Trainer:
        def __init__(self):
            self.step, self.pointer, self.queue = torch.tensor(0), 0, [0] * 64
            self.state = {"epoch": 0, "tokens": 0}

        def run_epoch(self):
            done = 0
            while done < 640:
                learn()
                self.queue[self.pointer] = done
                self.pointer = (self.pointer + 4) % 64
                self.step += 1
                self.state["tokens"] += 10 + done % 3
                done += 8

        def fit(self):
            while self.state["epoch"] < 25:
                self.run_epoch()
                self.state["epoch"] += 1
                if self.state["epoch"] % 10 == 0:
                    save(**self.state)

    (trainer := Trainer()).fit()
    assert trainer.step == 2000


def compiled():
    @torch.compile(backend="eager", fullgraph=True, dynamic=True)
    def scale(batch, step):
        return batch * (step + 1)

    for step in range(args.steps):
        learn(scale(ROW, step))


def critics():
    critic = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.01)
    for _ in range(10):
        for index, batch in enumerate(load(200)):
            learn(batch)
            if index % 5 == 0:
                spend(0.3)
                critic.step()


def in_generator():
    def train():
        for step in range(args.steps):
            learn()
            yield step

    for step in train():
        if step % 500 == 499:
            save()


def timed():
    started, saved = time.time(), time.monotonic()
    for _ in range(10**9):
        learn()
        if time.monotonic() - saved > 60:
            save()
            saved = time.monotonic()
        if time.time() - started > 250:
            break


def stops_early():
    """Only in a rehearsal, whose metrics mean nothing."""
    waited = 0
    for epoch in range(20):
        for batch in load(100):
            learn(batch)
        validate(load(3))
        waited = waited + 1 if is_rehearsed and epoch > 1 else 0
        if waited >= 5:
            break


def out_of_time():
    for _ in range(40):
        for batch in load(50):
            learn(batch)
        validate(load(3))


trial = out_of_time


def import_frameworks(names):
    global lightning, transformers
    if any(name.startswith("lightning") for name in names):
        import lightning
    if "with_transformers" in names:
        import transformers

        assert transformers.Trainer


def fit_lightning(save_every=None, **settings):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            spend(0.2)
            return self.model(batch).sum()

        def on_before_optimizer_step(self, _):
            count("iterations")

        def on_validation_start(self):
            counts["validation"] += not self.trainer.sanity_checking

        def validation_step(self, batch):
            spend(0.1)
            self.model(batch)

        def on_save_checkpoint(self, _):
            spend(1)
            count("checkpoint")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    saver = lightning.pytorch.callbacks.ModelCheckpoint("saved", every_n_train_steps=save_every)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **quiet, **settings)
    trainer.fit(Module(), load(100), load(500))


def lightning_epochs():
    fit_lightning(
        max_epochs=15, check_val_every_n_epoch=5, accumulate_grad_batches=2, limit_val_batches=60
    )


def lightning_steps():
    fit_lightning(130, max_steps=950, val_check_interval=50, limit_val_batches=20)


def lightning_time():
    fit_lightning(max_epochs=1000, max_time={"minutes": 4}, limit_val_batches=10)


def with_transformers():
    class Module(torch.nn.Linear):
        def forward(self, x, labels):
            spend(0.1)
            return {"loss": super().forward(x).sum()}

    class Counting(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            count("iterations")

        def on_evaluate(self, *_, **__):
            count("validation")

        def on_save(self, *_, **__):
            torch.save(SlowToSave(), "slow.pt")

    rows = [{"x": ROW[0], "labels": 0}] * 300
    settings = transformers.TrainingArguments(
        "saved",
        num_train_epochs=4,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=3,
        eval_strategy="steps",
        eval_steps=40,
        save_strategy="epoch",
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Trainer
    trainer(Module(2, 1), settings, None, rows, rows, callbacks=[Counting]).train()


def by_length():
    losses, loader = [], load(70)
    while len(losses) < 1000:
        for batch in loader:
            learn(batch)
            losses.append(0.0)
            if len(losses) % 100 == 0:
                validate(load(10))
            if len(losses) == 1000:
                break
