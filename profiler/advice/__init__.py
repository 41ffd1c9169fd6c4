"""Says what to change, where, and how much it will gain."""

from ..analysis.assemble import Analysis


def advise(analysis: Analysis) -> Analysis:
    """The analysis with its report's findings and plan."""
    return analysis
