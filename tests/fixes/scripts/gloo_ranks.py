"""Two gloo ranks with more gradients than work. Its argument is a fault, or a snippet to run."""

import contextlib
import sys
import tempfile
from pathlib import Path

import torch._dynamo  # Each rank's optimizer would import it.
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


def compute_loss(model, batch):
    return model(batch).square().mean()


def try_snippets(snippets):
    for snippet in snippets:
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        layers = list(model)
        if "layers" in snippet:
            mesh = distributed.init_device_mesh("cpu", (2,))
            for each in (*layers, model):
                fully_shard(each, mesh=mesh)
        elif "DistributedDataParallel" not in snippet:
            model = DistributedDataParallel(model)
        names = {"model": model, "layers": layers, "batch": torch.ones(2, 8)}
        names |= {"is_last_micro_batch": False, "contextlib": contextlib}
        exec(snippet, globals(), names)
        compute_loss(names["model"], names["batch"]).backward()


def train(rank, meeting, fault, snippets):
    distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    try_snippets(snippets)
    model = DistributedDataParallel(nn.Linear(1024, 1024), find_unused_parameters=fault == "unused")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(0 if snippets else 24):
        for _ in range(3 if fault == "micro-batches" else 1):
            compute_loss(model, torch.ones(2, 1024)).backward()
        optimizer.step()
        optimizer.zero_grad()
    distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        arguments = Path(folder, "meeting").as_uri(), sys.argv[1], sys.argv[2:]
        torch.multiprocessing.start_processes(train, arguments, 2, start_method="fork")
