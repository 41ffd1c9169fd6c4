"""Made-up records of what a trial did."""

import math

from trainprof.profiler.verdict.proof.reading import PRINTED, read_text
from trainprof.profiler.verdict.proof.trial_record import (
    TensorSummary,
    Training,
    TrialRecord,
    Update,
)

LENGTH, EPOCH = 100, 10


def trial(
    loss=lambda n: 0.0,
    gradient=lambda n: 0.0,
    rate=lambda n: 0.1,
    image=lambda n: 0.0,
    target=lambda n: 0.0,
    width=8,
    printed="",
    files=None,
    length=LENGTH,
    reached_end=True,
    **fields,
):
    """Each function gives an update's relative change, by its number."""
    updates = []
    for n in range(length):
        level, label = 0.5 * (1 + image(n)), 3 * (1 + target(n))
        batch = [
            TensorSummary([4, 3, width, 8], True, (level,) * 3),
            TensorSummary([4], False, (label,) * 3),
        ]
        value = math.exp(-n / 50) * (1 + loss(n))
        updates.append(
            Update(n + 1, n // EPOCH + 1, [[value]], [batch], [rate(n)], [[1 + gradient(n)]])
        )
    usual = {
        "jumps": [],
        "has_epochs": True,
        "has_repeated": False,
        "has_few_bits": False,
        "is_on_cpu": True,
        "saves": [],
        "tracked": {},
        "weights": [[1.0, 2.0]],
    }
    training = Training(rank=0, updates=updates, iterations=length, **usual | fields)
    return TrialRecord([training], {PRINTED: read_text(printed), **(files or {})}, reached_end)
