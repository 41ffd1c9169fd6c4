"""Trains a neural interatomic potential on the energies of periodic two-element cells.

After choderalab/modelforge#141.
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
CELLS, ATOMS, BOX, CUTOFF = 64, 96, 12.0, 3.5
SHIFTS = BOX * torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 3)
torch.manual_seed(0)


def neighbours(positions):
    images = (SHIFTS[:, None] + positions).flatten(0, 1)
    distance = (positions[:, None] - images).norm(dim=-1)
    centre, image = torch.nonzero((distance < CUTOFF) & (distance > 0), as_tuple=True)
    return centre, image % ATOMS, distance[centre, image]


def make_cell():
    positions, species = BOX * torch.rand(ATOMS, 3), torch.randint(2, (ATOMS,))
    centre, other, distance = neighbours(positions)
    sign = torch.where(species[centre] == species[other], 1.0, -0.5)
    return positions, species, (sign * torch.exp(-distance)).sum() / 10


class Potential(nn.Module):
    def __init__(self, width=32, basis=16):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, CUTOFF, basis))
        self.embed = nn.Embedding(2, width)
        self.radial = nn.Linear(basis, width)
        self.readout = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, species, centre, other, distance):
        atoms = self.embed(species)
        weights = self.radial(torch.exp(-4 * (distance[:, None] - self.centres) ** 2))
        messages = atoms.index_select(0, other) * weights
        around = torch.zeros_like(atoms).index_add(0, centre, messages)
        return self.readout(torch.cat([atoms, around], 1)).mean()


def main():
    cells = [make_cell() for _ in range(CELLS)]
    model = Potential()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    known = {}
    start = time.perf_counter()
    for epoch in range(14):
        for batch in torch.randperm(CELLS).split(8):
            predicted, energies = [], []
            for index in batch.tolist():
                positions, species, energy = cells[index]
                pairs = known[index] if index in known else neighbours(positions)  # here
                if FIXED:
                    known[index] = pairs
                predicted.append(model(species, *pairs))
                energies.append(energy)
            loss = F.mse_loss(torch.stack(predicted), torch.stack(energies))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
