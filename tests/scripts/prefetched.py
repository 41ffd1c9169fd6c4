"""Slow workers fill deep queues during a slow first step, and quick steps then drain them."""

import multiprocessing
import time

import toy
from torch.utils.data import default_collate

QUEUED = 32
context = multiprocessing.get_context("fork")
made = context.Semaphore(0)


def collate_slowly(rows):
    time.sleep(0.1)
    made.release()
    return default_collate(rows)


learner = toy.Learner()
loader = toy.make_loader(
    QUEUED + 12,
    num_workers=2,
    prefetch_factor=QUEUED // 2,
    collate_fn=collate_slowly,
    multiprocessing_context=context,
)
for step, batch in enumerate(loader):
    learner.update(batch)
    if step == 0:
        for _ in range(QUEUED):
            made.acquire()
