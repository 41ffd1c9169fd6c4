"""Replay a GPU trace from what waited for what, to predict the gain of a change.

The method follows Daydream (Zhu et al., USENIX ATC 2020): build the graph, edit it, simulate it.
"""
