"""Work is done again with the same input, and gives the same result."""

from collections.abc import Iterator

from ... import units
from ...analysis.waste.wasted_calls import Waste
from ..common.case import Case
from ..common.effects import Estimate
from ..fix import Change, EarlierFindings, Fix, under_lines
from ..prediction import is_worthwhile
from .wastes import (
    LEAST_GAIN,
    count_epoch_iterations,
    count_epochs,
    describe_share,
    fits_in_memory,
    list_wastes,
    make_sample,
    name_call,
    remove_waste,
)

# The audit slows Python more than arithmetic, which makes its shares uncertain.
_SAVED = Estimate(0.95, 0.7, 1.1)
_BY_INDEX = """\
if index not in self.cache:  # self.cache = {} in __init__
    self.cache[index] = ...  # the result of the slow step
value = self.cache[index]"""
_NOTABLE_BYTES = 2**20


def detect(case: Case, earlier: EarlierFindings) -> Iterator[Change]:
    for waste in list_wastes(case, "run", "turn", "rows", "sample"):
        is_of_data_set = waste.kind == "sample" and waste.is_in_loader
        if not is_of_data_set and not earlier.explains(make_sample(waste)):
            yield from advise(case, waste)


def advise(case: Case, waste: Waste) -> Iterator[Change]:
    main, what, saving = waste.main, name_call(case, waste.main), waste.saving
    size = main.bytes
    if waste.kind == "sample":
        epochs = count_epochs(case) or 1
        size = round(main.bytes * main.calls / waste.turns * (count_epoch_iterations(case) or 0))
        saving *= max(0.0, 1 - 1 / epochs) if fits_in_memory(case, size) else 0.0
    effect = remove_waste(case, waste, _SAVED.map(lambda each: saving * each))
    if not is_worthwhile(case, effect, LEAST_GAIN):
        return
    seen, action = _describe(waste)
    held = f" ({units.size(size)})" if size > _NOTABLE_BYTES else ""
    yield Change(
        title="The same result is computed again",
        key=f"{main.site.place[2]}:{main.site.name or case.measured.code.source(main.site.place)}",
        place=main.site.place,
        evidence=f"{what} {seen}. {describe_share(case, waste)}",
        action=action,
        snippet=_BY_INDEX if waste.kind == "sample" and waste.is_in_loader else "",
        trade_off=f"The result stays in memory{held}. It must "
        "be computed again if its input changes later in the job.",
        params={"repeats": waste.kind, "calls": main.calls},
        effect=effect,
        phase=waste.label.phase,
        explains=under_lines(waste.shares),
    )


def _describe(waste: Waste) -> tuple[str, str]:
    """What was seen, and the cure."""
    times = units.count(waste.main.calls, "time")
    if waste.kind == "sample":
        seen = "gave the same result when the same samples came again, as they do in every epoch"
        return seen, "Compute it once for each sample, and keep the result."
    if waste.kind == "rows":
        seen = f"is given a batch in which {1 - waste.main.needed:.0%} of the rows are copies"
        cure = "Compute each different row once, and then expand or index the result."
        return f"{seen}, and their results are copies too", cure
    if waste.is_in_loader:
        seen = (
            f"ran {times} for different samples, and kept giving a result that it had given before"
        )
        return seen, "Do it once, when the data set is made, or keep each result by its input."
    turn = "batch" if waste.label.phase == "validation" else "iteration"
    if waste.kind == "turn":
        seen = f"repeats a call of the same {turn}, with the same input and the same result"
        return seen, f"Compute it once in each {turn}, and pass the result on."
    seen = f"ran {times} in {waste.turns} {turn}{'es' if turn == 'batch' else 's'}"
    return (
        f"{seen} with the same input and the same result",
        "Compute it once, before the loop, or keep each result by its input.",
    )


FIX = Fix("repeated-work", "work done once", "compute", detect_rest=detect)
