"""A loop with one slow place, which the argument names. No rule knows these causes."""

import gc
import sys
import time

import torch
from torch.utils.data import DataLoader

torch.set_num_threads(1)
slow = sys.argv[1]


def look_up():
    time.sleep(0.01)  # <- line


def weigh():
    for _ in range(3):
        look_up()  # <- caller


def tidy():
    for _ in range(2):  # <- loop
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)
        time.sleep(0.002)


def overlap(outputs):
    time.sleep(0.1)  # <- metric
    return outputs.sum()


is_traced = slow in ("line", "nothing")
width = 512 if slow == "nothing" else 4
model = torch.nn.Linear(width, width)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = DataLoader([torch.randn(width, width)] * (20 if is_traced else 13), batch_size=None)
held_out = DataLoader(torch.randn(1, width))
for step, x in enumerate(batches):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    if slow == "line":
        weigh()  # <- start
    if slow == "loop":
        tidy()
    if slow == "claimed" and step < 6:
        gc.collect()
    if slow == "shared":
        overlap(x)
    if slow in ("metric", "shared") and step % 3 == 0:
        with torch.no_grad():
            for x in held_out:
                overlap(model(x))
