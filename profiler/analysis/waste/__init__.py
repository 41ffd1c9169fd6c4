"""Reads the audit for work that is done again, or whose result is hardly used.

A turn is one audited iteration, validation batch or fetch. A step is one call within a turn.
"""
