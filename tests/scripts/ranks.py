"""Data-parallel training over gloo, in which rank 1 is slow to load. Run it under torchrun."""

import argparse
import os
import signal
import time

import torch
import toy
from torch import distributed
from torch.utils.data import default_collate

parser = argparse.ArgumentParser()
parser.add_argument("--fsdp", action="store_true")
parser.add_argument("--die-at", type=int)
args = parser.parse_args()

distributed.init_process_group("gloo")
rank = distributed.get_rank()


def collate(rows):
    time.sleep(0.15 if rank == 1 else 0)
    return default_collate(rows)


if args.fsdp:
    mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(toy.make_model(), mesh=mesh)
else:
    model = torch.nn.parallel.DistributedDataParallel(toy.make_model())
learner = toy.Learner(model)
for step, batch in enumerate(toy.make_loader(30, collate_fn=collate)):
    if rank == 0 and step == args.die_at:
        os.kill(os.getpid(), signal.SIGKILL)
    learner.update(batch)
print("finished")
