"""Trains a goal-conditioned Q-network for a reaching task with hindsight relabelling.

After TianhongDai/hindsight-experience-replay#1.
"""

import copy
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
HORIZON, SENSORS = 50, 28
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], dtype=np.float32) * 0.1
torch.manual_seed(0)
rng = np.random.default_rng(0)


class Replay:
    def __init__(self, capacity):
        self.size = 0
        self.store = {
            "obs": np.zeros((capacity, HORIZON + 1, SENSORS), dtype=np.float32),
            "action": np.zeros((capacity, HORIZON + 1), dtype=np.int64),
        }

    def explore(self, episodes):
        action = rng.integers(4, size=(episodes, HORIZON + 1))
        obs = 0.1 * rng.standard_normal((episodes, HORIZON + 1, SENSORS), dtype=np.float32)
        obs[:, 1:, :2] = obs[:, :1, :2] + MOVES[action[:, :-1]].cumsum(1)
        rows = slice(self.size, self.size + episodes)
        self.store["obs"][rows], self.store["action"][rows] = obs, action
        self.size += episodes

    def sample(self, count):
        if FIXED:
            filled = {key: value[: self.size] for key, value in self.store.items()}
        else:
            filled = {key: value[: self.size].copy() for key, value in self.store.items()}  # here
        episode, t = rng.integers(self.size, size=count), rng.integers(HORIZON, size=count)
        goal = filled["obs"][episode, rng.integers(t + 1, HORIZON + 1), :2]
        now, after = filled["obs"][episode, t], filled["obs"][episode, t + 1]
        missed = (np.linalg.norm(after[:, :2] - goal, axis=1) > 0.05).astype(np.float32)
        batch = np.hstack([now, goal]), filled["action"][episode, t], np.hstack([after, goal])
        return [torch.from_numpy(part) for part in (*batch, missed)]


def main():
    replay = Replay(10_000)
    replay.explore(6000)
    critic = nn.Sequential(
        nn.Linear(SENSORS + 2, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4)
    )
    target = copy.deepcopy(critic)
    optimizer = torch.optim.Adam(critic.parameters(), lr=1e-3)
    start = time.perf_counter()
    for cycle in range(6):
        replay.explore(100)
        for _ in range(40):
            state, action, following, missed = replay.sample(256)
            with torch.no_grad():
                wanted = missed * (0.95 * target(following).amax(1) - 1)
            loss = F.mse_loss(critic(state).gather(1, action[:, None])[:, 0], wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        target.load_state_dict(critic.state_dict())
        print(f"cycle {cycle} loss {loss.item():.4f}")
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main()
