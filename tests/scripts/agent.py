"""A policy that plays, learns from what it played, and is evaluated now and then."""

import gymnasium
import torch
from torch import nn

torch.set_num_threads(1)
policy = nn.Linear(4, 2)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)


@torch.no_grad()
def play(environment, steps):
    states, actions = [], []
    state, _ = environment.reset(seed=0)
    for _ in range(steps):
        states.append(torch.as_tensor(state))
        actions.append(policy(states[-1]).argmax().item())
        state, _, is_over, _, _ = environment.step(actions[-1])
        if is_over:
            state, _ = environment.reset()
    return torch.stack(states), torch.tensor(actions)


def evaluate(environment):
    play(environment, steps=50)


environment = gymnasium.make("CartPole-v1")
for episode in range(1, 7):
    states, actions = play(environment, steps=200)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(policy(states), actions).backward()
        optimizer.step()
    if episode % 3 == 0:
        evaluate(environment)
