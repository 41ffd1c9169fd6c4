"""Saves in each of torch's native ways, and prints what it reads back."""

import torch
from safetensors.torch import load_file, save_file

torch.save(torch.ones(2), "checkpoints/last.pt")
saved = torch.load("checkpoints/last.pt", mmap=True).tolist()
torch.jit.save(torch.jit.script(torch.nn.ReLU()), "log.txt")
saved += torch.jit.load("log.txt")(torch.ones(1)).tolist()
save_file({"w": torch.ones(1)}, "log.txt")
print(saved + load_file("log.txt")["w"].tolist())
