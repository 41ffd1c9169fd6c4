"""A super-resolution GAN: the generator trains alone, then a critic with a lazy penalty joins."""

import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

EPOCHS = 11
ADVERSARIAL_FROM = 200
PENALTY_EVERY = 16

torch.set_num_threads(1)
torch.manual_seed(0)
loader = DataLoader(torch.randn(1152, 32), batch_size=16, shuffle=True)
generator = nn.Sequential(nn.Linear(8, 48), nn.LeakyReLU(0.2), nn.Linear(48, 32))
critic = nn.Sequential(nn.Linear(32, 48), nn.LeakyReLU(0.2), nn.Linear(48, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.99))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-3, betas=(0.5, 0.99))


def update_critic(real, fake, penalize):
    real = real.clone().requires_grad_(penalize)
    real_scores = critic(real)
    loss = F.softplus(-real_scores).mean() + F.softplus(critic(fake)).mean()
    if penalize:
        (gradient,) = torch.autograd.grad(real_scores.sum(), real, create_graph=True)
        loss = loss + PENALTY_EVERY * gradient.square().sum(1).mean()
        time.sleep(0.03)
    critic_optimizer.zero_grad()
    loss.backward()
    time.sleep(0.009)
    critic_optimizer.step()


step = 0
for epoch in range(EPOCHS):
    for real in loader:
        fake = generator(real[:, ::4])
        loss = F.l1_loss(fake, real)
        if step >= ADVERSARIAL_FROM:
            update_critic(real, fake.detach(), penalize=step % PENALTY_EVERY == 0)
            loss = loss + 0.1 * F.softplus(-critic(fake)).mean()
            time.sleep(0.003)
        generator_optimizer.zero_grad()
        loss.backward()
        time.sleep(0.012)
        generator_optimizer.step()
        step += 1
    print(f"epoch {epoch}: generator loss {loss.item():.3f}")
    torch.save({"generator": generator.state_dict(), "critic": critic.state_dict()}, "gan.pt")
