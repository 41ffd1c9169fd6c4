"""Replay a GPU trace from what waited for what, to predict the gain of a change.

The method follows Daydream (Zhu et al., USENIX ATC 2020): build the graph, edit it, simulate it.
"""

from .critical_path import Segment
from .prediction import Replay, build_replay
from .what_if import WHAT_IFS

__all__ = ["WHAT_IFS", "Replay", "Segment", "build_replay"]
