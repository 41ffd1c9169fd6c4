"""Distillation: a teacher in eval mode runs under `no_grad`, and is no validation."""

import torch
import torch.nn.functional as F
from common import Stopwatch, evaluate, make_loader, make_model, start


class Distiller:
    def __init__(self):
        self.teacher, self.student = make_model(width=1280).eval(), make_model(width=384)
        self.optimizer = torch.optim.Adam(self.student.parameters())
        self.accuracy = None

    def train_step(self, x, y):
        with torch.no_grad():
            soft_targets = self.teacher(x).softmax(1)
        logits = self.student(x)
        self.optimizer.zero_grad()
        (F.cross_entropy(logits, soft_targets) + F.cross_entropy(logits, y)).backward()
        self.optimizer.step()

    def fit(self, train_loader, val_loader):
        watch = Stopwatch()
        for step, batch in enumerate(train_loader, 1):
            watch.lap("data", first=True)
            self.train_step(*batch)
            watch.lap("compute")
            if step % 5 == 0:
                self.accuracy = evaluate(self.student, val_loader)
                watch.lap("validation")
        return watch


if __name__ == "__main__":
    args = start()
    Distiller().fit(make_loader(args.iterations), make_loader(3)).save(args.truth)
