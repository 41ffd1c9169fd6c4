"""Prints, as `topic: value` lines, what `torch.compile` made of several ways to use it."""

from collections import Counter

import torch
import toy
from torch._dynamo.utils import counters

compiled = Counter()


def counting(name):
    def backend(graph, _):
        compiled[name] += 1
        return graph.forward

    return backend


module = toy.Learner(torch.compile(toy.make_model(), backend=counting("module"), fullgraph=True))
function, whole = toy.Learner(), toy.Learner()
update_whole = torch.compile(whole.update, backend=counting("step"))


@torch.compile(backend=counting("function"), fullgraph=True)
def compute_loss(x, y):
    return torch.nn.functional.cross_entropy(function.model(x), y)


@torch.compile(backend=counting("printing"))
def halve_twice(x):
    x = x / 2
    print("printing:", x.shape)
    return x / 2


class Relayed(torch.nn.Linear):
    def __call__(self, x):  # The compiler then reads `Module.__call__`, and guards on it.
        return super().__call__(x)


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Relayed(8, 2)

    def forward(self, x):
        return apply_layer(self.layer, x)


@torch.compile(backend=counting("inside and outside a model"), fullgraph=True)
def apply_layer(layer, x):
    return layer(x).relu()


outer = Outer()
compiled_step = torch.compile(function.optimizer.step, backend=counting("optimizer"))
for batch in toy.make_loader(20):
    outer(batch[0])  # The first compiling of all starts inside this call.
    apply_layer(outer.layer, batch[0])
    loss = halve_twice(compute_loss(*batch))
    loss.backward()
    compiled_step()
    function.optimizer.zero_grad()
    print("losses:", loss.item().hex(), module.update(batch).hex(), update_whole(batch).hex())
    print("compilations:", sorted(compiled.items()))
    print("breaks:", sum(counters["graph_break"].values()))
