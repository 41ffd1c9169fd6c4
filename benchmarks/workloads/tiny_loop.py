"""A small perceptron at under 1 ms an iteration, so that a profiler's own cost shows."""

import argparse
import contextlib
import json
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

WIDTH, DEPTH, BATCH_SIZE, CLASSES = 64, 6, 32, 5


class Training:
    def __init__(self):
        torch.set_num_threads(1)
        self.model = nn.Sequential()
        for _ in range(DEPTH):
            self.model.extend([nn.Linear(WIDTH, WIDTH), nn.ReLU()])
        self.model.append(nn.Linear(WIDTH, CLASSES))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4, momentum=0.9)
        self.batch = torch.randn(BATCH_SIZE, WIDTH), torch.randint(CLASSES, (BATCH_SIZE,))

    def run(self, iterations, around_step=contextlib.nullcontext):
        """Returns the seconds of each iteration's phases."""
        model, optimizer, stamps = self.model, self.optimizer, [time.perf_counter()]
        for inputs, labels in DataLoader([self.batch] * iterations, batch_size=None):
            stamps.append(time.perf_counter())
            with around_step():
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
            stamps.append(time.perf_counter())
        laps = zip(stamps[::2], stamps[1::2], stamps[2::2], strict=False)
        return [{"data": loaded - start, "compute": end - loaded} for start, loaded, end in laps]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=3000)
    parser.add_argument("--truth", type=Path, help="write each iteration's seconds by phase")
    parser.add_argument("--traceml", action="store_true", help="make the calls that it needs")
    parser.add_argument("--pause", action="store_true", help="write `ready`, and await SIGCONT")
    args = parser.parse_args()
    if args.traceml:
        import traceml_ai

        traceml_ai.init(mode="auto")
    training = Training()
    if args.pause:
        Path("ready").touch()
        os.kill(os.getpid(), signal.SIGSTOP)
    if args.traceml:
        rows = training.run(args.iterations, lambda: traceml_ai.trace_step(training.model))
    else:
        rows = training.run(args.iterations)
    if args.truth:
        args.truth.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
