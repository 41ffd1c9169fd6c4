"""Two settings of its file are 10, and nothing in the code says which one is the interval."""

import time

import torch
import yaml


def train(width, interval):
    model = torch.nn.Linear(width, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, 201):
        optimizer.zero_grad()
        model(torch.randn(4, width)).square().mean().backward()
        optimizer.step()
        time.sleep(0.002)
        if step % interval == 0:
            with torch.no_grad():
                for _ in range(2):
                    model(torch.ones(4, width))
                    time.sleep(0.025)
                    model(torch.zeros(4, width))


with open("settings.yaml") as file:
    train(*yaml.safe_load(file).values())
