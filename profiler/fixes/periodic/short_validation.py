"""A part of `validate-less`: a validation whose length is one of the project's settings."""

from collections.abc import Iterator

from ...changes.origins import find_named
from ..common import frameworks
from ..common.case import Case
from ..common.effects import Estimate, keep
from ..fix import Allowance, Change
from .intervals import add_obstacle, describe_cost, make_rarer

_NAMES = r"(\w+_)?(eval|val|valid|validation|test)_(iters?|iterations|batches|samples|episodes)"
_LEAST_LENGTH = 10  # that is left
_FACTORS = (10, 5, 2)


def advise_on_length(case: Case, every: int) -> Iterator[Change]:
    """`every` is an interval that could be edited, if nothing else depends on the scores."""
    if (setting := find_named(case.project, _NAMES, _is_long)) is None:
        return
    factor = next(each for each in _FACTORS if setting.value // each >= _LEAST_LENGTH)
    length, stack = setting.value // factor, case.stack_of("validation")
    before = case.recurrence("validation").seconds or 0.0
    change = Change(
        title="Each validation is longer than it need be",
        key="length",
        place=case.line_in_loop(stack),
        evidence=describe_cost(case, "validation", "Validation"),
        action=f"Shorten each validation, from {setting.value:,} to {length:,}.",
        trade_off=f"Each score is about {factor**0.5:.1f} times as noisy, and so is the choice of "
        "a best checkpoint.",
        allows=frozenset([Allowance.SCORES]),
        params={"length": length},
        effect=keep({"validation": Estimate(1 / factor, min(1.0, 1.5 / factor), 1 / factor)}),
        edit=setting.set(length),
        expects=lambda after: (after.recurrence("validation").seconds or 0.0) < 0.8 * before,
    )
    obstacle = make_rarer(case, "validation", every, stack).obstacle
    yield add_obstacle(change, "validation", frameworks.find_follower(case) or obstacle)


def _is_long(value: object) -> bool:
    return type(value) is int and value >= min(_FACTORS) * _LEAST_LENGTH
