"""The answer for a cause that no other fix knows: the line or the layer that takes the time."""

from ..common.case import Case
from ..common.slow_code import find_slow_code
from ..fix import Change, Fix, Given, Order

_MOST_FINDINGS = 3


def detect(case: Case, given: Given) -> list[Change]:
    return [each.change for each in find_slow_code(case, given)][:_MOST_FINDINGS]


FIX = Fix("hot-line", "a faster line", "other", detect_rest=detect, order=Order.UNKNOWN)
