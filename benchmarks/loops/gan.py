"""Several optimizers: a critic and a generator are each updated on every batch."""

import torch
from common import BATCH_SIZE, FEATURES, Stopwatch, make_loader, make_model, start
from torch import nn

args = start()
netG, netD = make_model(32, FEATURES, width=256), make_model(FEATURES, 1, width=256)
optG = torch.optim.Adam(netG.parameters(), lr=2e-4, betas=(0.5, 0.999))
optD = torch.optim.Adam(netD.parameters(), lr=2e-4, betas=(0.5, 0.999))
bce = nn.BCEWithLogitsLoss()
ones, zeros = torch.ones(BATCH_SIZE, 1), torch.zeros(BATCH_SIZE, 1)
dataloader = make_loader(args.iterations, shuffle=True)

watch = Stopwatch()
for real, _ in dataloader:
    watch.lap("data", first=True)
    netD.zero_grad()
    bce(netD(real), ones).backward()
    fake = netG(torch.randn(BATCH_SIZE, 32))
    bce(netD(fake.detach()), zeros).backward()
    optD.step()

    netG.zero_grad()
    bce(netD(fake), ones).backward()
    optG.step()
    watch.lap("compute")
watch.save(args.truth)
