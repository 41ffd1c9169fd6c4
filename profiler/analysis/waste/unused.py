"""Results of which little is read. What is read is followed backwards, from reader to maker."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...inside.audit import roles
from ...inside.audit.record import FUNCTION, LINE
from ...store.facts import Audit, AuditOperator, AuditTurn
from .wasted_calls import Unused, WastedCall

_MOST_NEEDED_SHARE = 0.4  # If more of a result is read, computing less would gain little.
_LEAST_INFLATION = 8  # a result's bytes over those of its inputs
_LEAST_DECODED_RATIO = 4  # a loaded array's bytes over those of the sample that it becomes
_LEAST_BYTES = 2**16  # Smaller results cost too little to matter.
_ROWWISE_PRODUCTS = ("linear", "matmul", "mm", "bmm")  # Each result row needs one row of the input.


class _Demand(NamedTuple):
    """How much of one operator's result later operators read."""

    values: float = 1.0  # the share that is read
    rows: float = 1.0
    reader: AuditOperator | None = None  # that selects, sums or copies
    end: str | None = None  # the role of the reader, if it is one that takes the result as it is

    def join(self, other: "_Demand") -> "_Demand":
        if not (self.rows and other.rows):
            return self if self.rows else other
        values, rows = min(1.0, self.values + other.values), min(1.0, self.rows + other.rows)
        return _Demand(values, rows, self.reader, self.end if self.end == other.end else None)


def find_in_loop(audit: Audit, turns: list[AuditTurn]) -> Iterator[WastedCall]:
    operators = sorted((x for turn in turns for x in turn.operators), key=lambda x: -x.number)
    demands: dict[int, _Demand] = {}
    chains: dict[int, list[AuditOperator]] = defaultdict(list)  # by the reader's number, from it on
    for operator in operators:
        demand = demands.get(operator.number, _Demand(0, 0))
        if not demand.rows and operator.is_trained_on is not False:
            demand = _Demand()  # Native code may have read it unseen.
        name = audit.sites[operator.site].name if operator.site >= 0 else ""
        needed, demand = _find_needed(operator, demand)
        if needed <= _MOST_NEEDED_SHARE and operator.site >= 0:
            yield _describe(audit, "part" if needed else "unread", operator, needed, demand.reader)
        elif demand.end and demand.reader and operator.role != roles.VIEW:
            chains[demand.reader.number].append(operator)
        for maker, position, values in operator.inputs:
            passed = _find_input_demand(operator, name, demand, position, values)
            demands[maker] = demands[maker].join(passed) if maker in demands else passed
    for reader, *makers in chains.values():
        yield from _judge_chain(audit, reader, makers)


def find_arrays(audit: Audit, turn: AuditTurn) -> Iterator[WastedCall]:
    """Large arrays, such as numpy's, in a function whose own result is far smaller."""
    seen = {audit.sites[each.site].place for each in turn.operators if each.site >= 0}
    calls = [x for x in turn.steps if audit.sites[x.site].kind == FUNCTION and x.shape]
    for step in turn.steps:
        site = audit.sites[step.site]
        if site.kind == LINE and site.place not in seen and step.bytes >= _LEAST_BYTES:
            around = (x for x in calls if x.start_ns < step.start_ns and step.end_ns <= x.end_ns)
            if (call := next(around, None)) and _LEAST_INFLATION * call.bytes <= step.bytes:
                yield WastedCall.of("sampled", site, step, 0, call.bytes / step.bytes)


def find_in_loading(audit: Audit, turn: AuditTurn) -> Iterator[WastedCall]:
    if not turn.sample_bytes:
        return
    for step in turn.steps:
        if step.bytes >= max(_LEAST_BYTES, _LEAST_DECODED_RATIO * turn.sample_bytes):
            needed = turn.sample_bytes / step.bytes
            yield WastedCall.of("decoded", audit.sites[step.site], step, 0, needed)


def _find_needed(operator: AuditOperator, demand: _Demand) -> tuple[float, _Demand]:
    """The share of the operator's own work that is needed, and its demand on its main input."""
    role, values, rows = operator.role, operator.value_share, operator.row_share
    if not demand.rows:
        return 0.0, demand
    reader, end = (operator, None) if values < 1 else (demand.reader, demand.end)
    if role in (roles.VIEW, roles.POINTWISE, roles.SELECTION):
        end = None if role == roles.SELECTION else end
        return demand.values, _Demand(demand.values * values, demand.rows * rows, reader, end)
    if role == roles.ROWWISE:
        return demand.rows * rows, _Demand(demand.rows * rows, demand.rows * rows, reader)
    if role == roles.PRODUCT:
        return demand.values, _Demand(demand.rows, demand.rows, reader)
    if role in (roles.REDUCTION, roles.COPY):
        return 1.0, _Demand(1, 1, operator, role)
    return 1.0, _Demand()


def _find_input_demand(
    operator: AuditOperator, name: str, demand: _Demand, position: int, values: int
) -> _Demand:
    if not demand.rows:
        return demand
    if operator.role == roles.POINTWISE:
        # Past a residual connection lies the model's body, which nobody would run on some rows.
        is_residual = "add" in name and sum(x[2] == values for x in operator.inputs) > 1
        is_passed = values == operator.values and (demand.end is not None or not is_residual)
    elif operator.role == roles.PRODUCT:
        is_passed = position == 0 and name.strip("_") in _ROWWISE_PRODUCTS
    else:
        is_passed = position == (1 if operator.role == roles.COPY else 0)  # `copy_(to, source)`
    return demand if is_passed else _Demand()


def _judge_chain(
    audit: Audit, reader: AuditOperator, makers: list[AuditOperator]
) -> Iterator[WastedCall]:
    kind: Unused = "copied" if reader.role == roles.COPY else "reduced"
    inflated = [x for x in makers if x.bytes >= max(_LEAST_BYTES, _LEAST_INFLATION * x.given_bytes)]
    if makers and (kind == "copied" or inflated):
        needed = min((x.given_bytes / x.bytes for x in inflated), default=1 / (1 + len(makers)))
        yield from (_describe(audit, kind, each, needed, reader) for each in (reader, *makers))


def _describe(
    audit: Audit, kind: Unused, operator: AuditOperator, needed: float, reader: AuditOperator | None
) -> WastedCall:
    times = operator.start_ns, operator.start_ns + operator.net_ns, operator.net_ns
    place = audit.sites[reader.site].place if reader else None
    site, learns = audit.sites[operator.site], bool(operator.is_trained_on)
    return WastedCall(kind, site, *times, learns, operator.bytes, [], needed, place)
