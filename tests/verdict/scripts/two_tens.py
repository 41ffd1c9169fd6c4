"""Two settings of its file are 10, and nothing in the code says which one is the interval."""

import time

import torch
import yaml


def train(width, interval):
    model = torch.nn.Linear(width, 1)
    for step in range(1, 101):
        model(torch.randn(4, width)).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.01 * weight.grad
        model.zero_grad()
        time.sleep(0.002)
        if step % interval == 0:
            with torch.no_grad():
                for _ in range(2):
                    model(torch.ones(4, width))
                    time.sleep(0.025)
                    model(torch.zeros(4, width))


with open("settings.yaml") as file:
    train(*yaml.safe_load(file).values())
