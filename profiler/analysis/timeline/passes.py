"""Tells a cycle's training calls from those of a pass that leads to no update.

`eval()` and `no_grad` cannot decide it: users forget them in validation, and a teacher has both.
So the rules look at what lies between a call and the next backward, and at what is regular.
"""

from dataclasses import dataclass

from ...inside import protocol
from ...inside.phases import CLAIMS
from ...store.records import Site
from .cycles import Pattern, RegularCalls

# The roles that a call can have.
OPEN, FETCH, FORWARD = "open", "fetch", "forward"
END = "end"  # a fetch that found its loader exhausted
LEARN = "learn"  # backward, a step, or a block that the user calls compute
CLAIM = "claim"  # plotting, logging or a checkpoint
VALIDATE = "validate"  # a block that the user calls validation
_ROLE_OF_KIND = {
    protocol.OPEN: OPEN,
    protocol.FETCH: FETCH,
    protocol.FORWARD: FORWARD,
    protocol.BACKWARD: LEARN,
    protocol.OPTIMIZER: LEARN,
    protocol.GRAPH: LEARN,
    **dict.fromkeys(CLAIMS, CLAIM),
}
_ROLE_OF_PHASE = {
    "data": FETCH,
    "compute": LEARN,
    "validation": VALIDATE,
    **dict.fromkeys(CLAIMS, CLAIM),
}
LOADING = (OPEN, FETCH, END)


@dataclass
class Call:
    site: Site
    role: str
    start: int  # its marks' places in the cycle
    stop: int
    trains: bool | None = None  # None: undecided, or a claim

    @property
    def loader(self) -> int:
        return self.site.fetch or self.site.code


def judge_calls(pattern: Pattern, sites: dict[int, Site], regular: RegularCalls) -> list[Call]:
    """The cycle's calls in order, each with `trains` decided."""
    calls = _list_calls(pattern, sites)
    _judge_whole_passes(calls, regular)
    _judge_forwards(calls, regular, pattern.is_last)
    _judge_loading(calls, regular)
    return calls


def _list_calls(pattern: Pattern, sites: dict[int, Site]) -> list[Call]:
    end = len(pattern.codes)
    calls = []
    stack = [Call(sites[code], _role_of(sites[code]), -1, end) for code in pattern.open_calls]
    for place, code in enumerate(pattern.codes):
        if code >= protocol.FIRST_SITE:
            call = Call(sites[code], _role_of(sites[code]), place, end)
            if call.role not in ("", CLAIM):
                if any(each.role == VALIDATE for each in (*stack, call)):
                    call.trains = False
                elif any(each.role == LEARN for each in stack):
                    call.trains = True
            stack.append(call)
            if call.role:
                calls.append(call)
        elif code == protocol.EXIT and stack:
            stack.pop().stop = place
        elif code == protocol.EXHAUSTED and stack and stack[-1].role == FETCH:
            stack[-1].role = END
    return calls


def _role_of(site: Site) -> str:
    if site.kind == protocol.ASSIGNED:
        return _ROLE_OF_PHASE.get(site.phase or "", "")
    return _ROLE_OF_KIND.get(site.kind, "")


def _judge_whole_passes(calls: list[Call], regular: RegularCalls) -> None:
    """A loader read from start to end with no learning does not feed training."""
    opened: dict[int, int] = {}
    backwards = _count_backwards(calls)
    for index, call in enumerate(calls):
        if call.role == OPEN:
            opened[call.loader] = index
        elif call.role == END and call.loader in opened:
            inside = calls[opened.pop(call.loader) : index + 1]
            # Validation may take gradients too, but then training has a backward of its own.
            if call.loader in regular.sites or _count_backwards(inside) == backwards > 0:
                after = next((each for each in calls[index + 1 :] if each.role != CLAIM), call)
                # A loop may also sum its loss over the whole loader, and then learn.
                if any(each.role == LEARN for each in (*inside, after)):
                    continue
            for each in inside:
                if each.role != CLAIM and each.trains is None:
                    each.trains = False
    for call in calls:
        if call.role == LEARN and call.trains is None:
            call.trains = True


def _count_backwards(calls: list[Call]) -> int:
    return sum(call.site.kind == protocol.BACKWARD for call in calls)


@dataclass
class _Ahead:
    """What lies between a call and the next learning."""

    learning: bool = False
    forward: bool = False
    regular_forward: bool = False
    new_batch: bool = False
    claim: bool = False


def _judge_forwards(calls: list[Call], regular: RegularCalls, is_last: bool) -> None:
    fed_by: dict[int, Call | None] = {}
    latest = None
    for call in calls:
        latest = call if call.role == FETCH and call.trains is not False else latest
        fed_by[call.start] = latest

    ahead = _Ahead()
    for call in reversed(calls):
        if call.role == LEARN and call.trains:
            ahead = _Ahead(learning=True)
        elif call.role == FETCH and call.trains is not False:
            # A fetch between forward and backward is for a later step, not for this one.
            ahead.new_batch |= ahead.forward or not regular.has_forwards
        elif call.role == CLAIM:
            ahead.claim = True
        elif call.role == FORWARD:
            if call.trains is None:
                call.trains = _forward_trains(
                    call.site, fed_by[call.start], ahead, regular, is_last
                )
            if call.trains:
                ahead.forward = True
                ahead.regular_forward |= call.site.grad and call.site.code in regular.sites


def _forward_trains(
    site: Site, fetch: Call | None, ahead: _Ahead, regular: RegularCalls, is_last: bool
) -> bool:
    looks_like_training = site.grad and site.training
    fed_by_training = fetch is not None and fetch.loader in regular.sites
    if not ahead.learning:  # Only an iteration that was cut short trains without learning.
        unfinished = is_last and site.code in regular.sites and looks_like_training
        return unfinished and (fetch is None or fed_by_training)
    if site.code not in regular.sites:
        if looks_like_training and fed_by_training and not ahead.new_batch:
            return True  # an occasional extra term in the loss
        return not (ahead.regular_forward or ahead.new_batch) and (site.grad or ahead.forward)
    if ahead.new_batch:
        # With two training loaders, each batch has its forward before the one backward.
        is_learner = site.grad and (site.training or site.module not in regular.trained_modules)
        return is_learner and (fetch is None or fed_by_training)
    if fetch is not None or looks_like_training or not ahead.forward:
        return True
    # No loader tells a teacher from a validation that runs in every iteration.
    is_evaluating = not site.training and site.module in regular.trained_modules
    return not (is_evaluating or (ahead.claim and not site.grad))


def _judge_loading(calls: list[Call], regular: RegularCalls) -> None:
    """A fetch goes with the forward that it feeds; an opening and an end go with their fetches."""
    consumer: Call | None = None
    training_fetch_ahead = learning_ahead = False
    for call in reversed(calls):
        if call.role == LEARN and call.trains:
            consumer, training_fetch_ahead, learning_ahead = call, False, True
        elif call.role == FORWARD:
            consumer = call
        elif call.role == FETCH:
            feeds_validation = consumer is not None and not consumer.trains
            is_regular = call.loader in regular.sites
            if call.trains is None and is_regular:
                call.trains = not (
                    feeds_validation and (training_fetch_ahead or not learning_ahead)
                )
            elif call.trains is None:
                call.trains = learning_ahead and not (feeds_validation or training_fetch_ahead)
            training_fetch_ahead |= call.trains and is_regular

    for role, order in ((OPEN, calls[::-1]), (END, calls)):
        trains_by_loader: dict[int, bool | None] = {}
        for call in order:
            if call.role == FETCH:
                trains_by_loader[call.loader] = call.trains
            elif call.role == role and call.trains is None:
                call.trains = trains_by_loader.get(
                    call.loader, role == END or call.loader in regular.sites
                )
