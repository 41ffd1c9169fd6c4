"""How hard py-spy may work without slowing the run that it measures."""

import math
from typing import NamedTuple

from ...inside.protocol import ENOUGH_SAMPLES, SAMPLES_PER_SECOND

_LEAST_PER_SECOND = 25
# A sample reads every process, at up to 2 ms each. So this is a tenth of the machine at most.
_READS_PER_CORE_SECOND = 50


class SamplingRate(NamedTuple):
    per_second: int
    follows_children: bool = True


class Crowd(NamedTuple):
    """A job's part of one machine, and what shares it."""

    cores: float
    trainers: int = 1
    workers: int = 0
    busy_threads: int = 0  # torch's, where it computes on the CPU

    @property
    def most_per_second(self) -> int:
        affordable = _READS_PER_CORE_SECOND * self.cores / (self.trainers + self.workers)
        return max(1, min(SAMPLES_PER_SECOND, int(affordable)))


def choose_job_rate(crowd: Crowd) -> SamplingRate:
    """For a rehearsal outside its window. The forecast is made from these same iterations."""
    most = SAMPLES_PER_SECOND if crowd.busy_threads < crowd.cores else _LEAST_PER_SECOND
    return SamplingRate(min(crowd.most_per_second, most), follows_children=crowd.workers > 0)


def choose_rate(expected_ns: int | None, crowd: Crowd, is_compared: bool = False) -> SamplingRate:
    """With no core to spare, each sample holds up all of torch's threads, so few are taken."""
    if crowd.busy_threads < crowd.cores:
        return SamplingRate(crowd.most_per_second)
    if is_compared:  # A faster run would be sampled harder, and so lose some of its gain.
        return SamplingRate(min(crowd.most_per_second, _LEAST_PER_SECOND), crowd.workers > 0)
    if expected_ns is None:
        return SamplingRate(min(crowd.most_per_second, SAMPLES_PER_SECOND // 2))
    wanted = max(_LEAST_PER_SECOND, math.ceil(ENOUGH_SAMPLES * 1e9 / expected_ns))
    # Looking for children reads all of /proc ten times a second.
    return SamplingRate(min(crowd.most_per_second, wanted), follows_children=crowd.workers > 0)
