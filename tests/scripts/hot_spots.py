"""Each phase spends its time in a function of its own, so that a sample's phase is plain to see.

Prints how many iterations ran under torch.profiler.
"""

import torch
import toy
from torch.utils.data import default_collate


def prepare_slowly():
    toy.spin(0.5)


def collate_in_worker(rows):
    toy.spin(0.1)
    return default_collate(rows)


def think_in_forward():
    toy.spin(0.08)


def keep_books():
    toy.spin(0.08)


def validate():
    learner.score(toy.make_loader(2))


class SlowModel(torch.nn.Linear):
    def forward(self, x):
        think_in_forward()
        return super().forward(x)


prepare_slowly()
learner, traced = toy.Learner(SlowModel(8, 2)), 0
loader = toy.make_loader(
    24, num_workers=1, collate_fn=collate_in_worker, multiprocessing_context="fork"
)
for step, batch in enumerate(loader, 1):
    learner.update(batch)
    traced += torch.autograd._profiler_enabled()
    keep_books()
    if step % 3 == 0:
        validate()
print(traced)
