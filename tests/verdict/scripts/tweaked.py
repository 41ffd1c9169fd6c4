"""Prints what a trial's tweaks made of it, after saving in each of torch's native ways."""

import json

import torch
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader, IterableDataset
from torchvision.datasets import ImageFolder


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(4))


class Task(torch.nn.Conv2d):
    def to(self, device):
        raise NotImplementedError


torch.set_num_threads(1)
torch.autograd.set_detect_anomaly(True)
resized = ImageFolder("photos")
loader, stream = DataLoader(resized, 2), DataLoader(Stream())

model, types = Task(3, 4, 3), []
model.register_forward_hook(lambda _, __, output: types.append(output.dtype))
types.append(model(torch.ones(1, 3, 8, 8)).dtype)

torch.save(torch.ones(2), "checkpoints/last.pt")
saved = torch.load("checkpoints/last.pt", mmap=True).tolist()
torch.jit.save(torch.jit.script(torch.nn.ReLU()), "log.txt")
saved += torch.jit.load("log.txt")(torch.ones(1)).tolist()
save_file({"w": torch.ones(1)}, "log.txt")
saved += load_file("log.txt")["w"].tolist()

seen = {
    "threads": torch.get_num_threads(),
    "anomaly": torch.is_anomaly_enabled(),
    "root": resized.root,
    "loader": [loader.num_workers, loader.persistent_workers, loader.prefetch_factor],
    "pinned": loader.pin_memory,
    "stream workers": stream.num_workers,
    "channels last": model.weight.is_contiguous(memory_format=torch.channels_last),
    "types": [str(each) for each in types],
    "cudnn": torch.backends.cudnn.benchmark,
    "precision": torch.get_float32_matmul_precision(),
    "saved": saved,
}
print(json.dumps(seen))
