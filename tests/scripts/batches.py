"""Small models on batches of several kinds, whose samples, tokens and FLOPs are known."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn
from torch.utils.data import DataLoader

LENGTHS = [3, 5, 7, 9] * 15
torch.manual_seed(0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(50, 8), nn.GRU(8, 8), nn.Linear(8, 50)

    def forward(self, input_ids, attention_mask=None):
        if isinstance(input_ids, rnn.PackedSequence):
            return self.head(self.rnn(input_ids._replace(data=self.embed(input_ids.data)))[0].data)
        return self.head(self.rnn(self.embed(input_ids))[0])


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 32), nn.Linear(32, 50)

    def forward(self, input_ids, attention_mask=None):
        x = self.embed(input_ids)[:, None]
        x = functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)  # <- attention
        return self.head(x)  # <- head


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in batches:
        output = model(**batch) if isinstance(batch, dict) else model(batch)
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()
    return model


def mask(rows):
    ids = torch.stack([functional.pad(row, (0, 16 - len(row)), value=7) for row in rows])
    return {
        "input_ids": ids,
        "attention_mask": torch.arange(16) < torch.tensor(LENGTHS[:4])[:, None],
    }


def load(collate):
    return DataLoader([torch.randint(1, 50, (n,)) for n in LENGTHS], 4, collate_fn=collate)


def draw(*shape):
    return (torch.randint(50, shape) for _ in range(15))


def swap():
    """The trace and the audit hold weak references, which would make this raise."""
    for batch in draw(4, 16):
        torch.utils.swap_tensors(batch.flip(0), batch)
        yield batch


def swap_weights():
    """The parameter that is watched for updates by hand has a weak reference too."""
    torch.__future__.set_swap_module_params_on_conversion(True)
    train(model := Mixer(), swap())
    model.double()


SCENES = {
    "time_first": lambda: train(Recurrent(), draw(35, 20)),
    "no_loader": lambda: train(Mixer(), draw(6, 64)),
    "masked": lambda: train(Mixer(), load(mask)),
    "padded_time_first": lambda: train(Recurrent(), load(rnn.pad_sequence)),
    "packed": lambda: train(Recurrent(), load(lambda x: rnn.pack_sequence(x, False))),
    "categories": lambda: train(nn.Sequential(nn.Embedding(50, 4)), draw(32, 5)),
    "compiled": lambda: train(torch.compile(Mixer(), backend="eager"), draw(6, 64)),
    "swapped": swap_weights,
}
SCENES[sys.argv[1]]()
assert sys.gettrace() is None
