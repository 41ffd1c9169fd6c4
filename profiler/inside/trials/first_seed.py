"""Seeds a process of a trial, before any line of the user's runs."""

from __future__ import annotations

import os
import random
from typing import Any

from ..patches import Patches


def seed_generators(patches: Patches) -> None:
    """An unseeded script would differ from its own baseline. Its own seeds come later, and win."""
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdecimal() else 0
    random.seed(seed)
    patches.when_imported("numpy.random", lambda module: _seed_numpy(module, seed))
    patches.when_imported("torch", lambda torch: torch.manual_seed(seed))


def _seed_numpy(module: Any, seed: int) -> None:
    module.seed(seed)
    module.bit_generator.randbits = random.Random(seed).getrandbits  # for `default_rng()`
