"""Gives each stretch between two marks of a cycle its phase, and finds where iterations begin."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from ...inside import protocol
from ...inside.phases import CLAIMS, PHASES
from ...store.records import Site
from .cycles import Pattern, RegularCalls
from .passes import CLAIM, END, FETCH, FORWARD, LEARN, LOADING, OPEN, VALIDATE, Call, judge_calls


class Label(NamedTuple):
    phase: str
    part: str = ""


OVERHEAD = Label("overhead")
OTHER = Label("other")
WAIT = Label("data", "wait")
WORKER_START = Label("data", "worker start")
LOADER_WRAPPER = Label("data", "loader wrapper")
BEFORE_FORWARD = Label("compute", "to device")
LOSS_AND_REST = Label("compute", "loss and the rest")
OPTIMIZER = Label("compute", "optimizer")
COMMUNICATION = Label("compute", "communication")
VALIDATION_DATA = Label("validation", "data")
VALIDATION_FORWARD = Label("validation", "forward")
METRICS = Label("validation", "metrics")
ROLLOUT = Label("other", "rollout")
PICTURE_FORWARD = Label("plotting", "forward")

_SHOWS_PICTURE = re.compile(
    r"make_grid|save_image|add_(images?|video)|log_image|:Image\.|imshow|imsave"
)

_COMPUTE_PARTS = {
    protocol.FORWARD: "forward",
    protocol.BACKWARD: "backward",
    protocol.OPTIMIZER: "optimizer",
    protocol.ZERO_GRAD: "optimizer",
    protocol.GRAPH: "CUDA graph",
}


class Labelled(NamedTuple):
    labels: list[Label]  # for each mark, of the time from it to the next
    cut: int  # the mark that begins the next iteration: -1 is the previous cycle's last
    batches: int  # training batches fetched


def sum_phases(seconds: Mapping[Label, float]) -> dict[str, float]:
    """The seconds of every phase, from those of its labels."""
    phases = dict.fromkeys(PHASES, 0.0)
    for label, each in seconds.items():
        if label != OVERHEAD:
            phases[label.phase] += each
    return phases


def label_cycle(pattern: Pattern, sites: dict[int, Site], regular: RegularCalls) -> Labelled:
    calls = judge_calls(pattern, sites, regular)
    cut = _find_cut(pattern, calls, sites)
    gaps = _label_gaps(pattern, calls, cut, regular)
    of_call = {call.start: call for call in calls}
    starting_workers = _find_worker_starts(calls)
    closures = _find_closures(calls)

    labels = []
    stack: list[Label | None] = []
    for code in pattern.open_calls:
        stack.append(_label_call(sites[code], True, stack))
    for place, code in enumerate(pattern.codes):
        if code >= protocol.FIRST_SITE:
            call = of_call.get(place)
            # Loading that feeds no model, as when statistics are taken, is not a validation.
            trains = bool(call and call.trains) or gaps[place] != METRICS
            label = _label_call(sites[code], trains, stack)
            stack.append(WORKER_START if label == WAIT and place in starting_workers else label)
        elif code == protocol.EXIT and stack:
            stack.pop()
        label = (stack[-1] if stack else None) or gaps[place]
        # A closure runs inside `step()`, and its loss is not the optimizer's work.
        labels.append(LOSS_AND_REST if label == OPTIMIZER and place in closures else label)
    _relabel_episodes(labels, pattern, sites, calls)
    _relabel_pictures(labels, calls)
    batches = sum(call.role == FETCH and bool(call.trains) for call in calls)
    return Labelled([gaps[-1], *labels], cut, batches)


def _relabel_episodes(
    labels: list[Label], pattern: Pattern, sites: dict[int, Site], calls: list[Call]
) -> None:
    """In reinforcement learning, acting looks like validation, but training may depend on it.

    So a forward pass trains if the environment's next step does, or with no next one, its last.
    """
    steps = {
        place: sites[code].training
        for place, code in enumerate(pattern.codes)
        if code >= protocol.FIRST_SITE and sites[code].kind == protocol.ENVIRONMENT
    }
    if not steps:
        return
    certain = _find_certain_validation(calls)
    learning = {call.start for call in calls if call.role == LEARN}
    trains, following = steps[max(steps)], None
    for place in reversed(range(len(labels))):
        if place in steps:
            trains = steps[place]
            # A policy that acts in every iteration was taken for a teacher, even in an evaluation.
            until = following if following and not trains else place
            for each in range(place, until):
                if labels[each].phase in ("compute", "other"):
                    labels[each] = VALIDATION_FORWARD if labels[each].part == "forward" else METRICS
            following = None if trains else place
        elif place in learning:
            following = None
        elif trains and labels[place].phase == "validation" and place not in certain:
            labels[place] = ROLLOUT


def _relabel_pictures(labels: list[Label], calls: list[Call]) -> None:
    """Forwards that read no loader, and whose result is shown as a picture, are plotting."""
    forwards: list[Call] = []
    has_loader = False
    for call in calls:
        if call.role == FORWARD and not call.trains:
            forwards.append(call)
        elif call.site.kind != "plotting":
            forwards, has_loader = [], call.trains is False and call.role != END
        elif forwards and not has_loader and _SHOWS_PICTURE.search(call.site.name):
            for place in range(forwards[0].start, call.start):
                labels[place] = (
                    PICTURE_FORWARD if labels[place].phase == "validation" else labels[place]
                )


def _find_certain_validation(calls: list[Call]) -> range:
    """The marks of passes that read a loader, or that the user calls validation."""
    members = [
        call
        for before, call in pairwise([None, *calls])
        if call
        and call.trains is False
        and (call.role != FORWARD or (before and before.role == FETCH))
    ]
    return range(members[0].start, max(call.stop for call in members)) if members else range(0)


def _label_call(site: Site, trains: bool, outer: list[Label | None]) -> Label | None:
    around = outer[-1] if outer else None
    if site.kind == protocol.OVERHEAD:
        return OVERHEAD
    if site.kind == protocol.SPAN:
        return Label(site.phase or OTHER.phase, site.name)
    phase = site.phase if site.kind == protocol.ASSIGNED else site.kind
    if phase in CLAIMS:
        return Label(phase)
    if around is not None and around.phase == "other":
        return around
    if phase == "other":
        return Label("other", site.name)
    is_in_validation = around is not None and around.phase == "validation"
    if phase == protocol.ENVIRONMENT:
        return Label("other" if site.training and not is_in_validation else "validation", phase)
    validates = not trains or is_in_validation
    if phase in ("data", protocol.OPEN, protocol.FETCH):
        return VALIDATION_DATA if validates else WAIT
    if phase == protocol.CLOSE:
        return VALIDATION_DATA if validates else WORKER_START
    if phase == protocol.COMMUNICATION:
        return Label("validation", COMMUNICATION.part) if validates else COMMUNICATION
    if validates or phase == "validation":
        return VALIDATION_FORWARD if phase == protocol.FORWARD else METRICS
    if phase == "compute":
        return LOSS_AND_REST
    return Label("compute", _COMPUTE_PARTS[phase]) if phase in _COMPUTE_PARTS else around


def _find_cut(pattern: Pattern, calls: list[Call], sites: dict[int, Site]) -> int:
    """The mark of the cycle at which the next iteration begins."""
    training = [call for call in calls if call.trains and call.role in (FETCH, FORWARD, LEARN)]
    if not training or (pattern.is_last and all(call.role == FETCH for call in training)):
        return len(pattern.codes)
    first = training[0]
    earlier = [call for call in calls if call.start < first.start]
    if first.role == FETCH:
        cut = first.start
        for call in reversed(earlier):
            if call.role == OPEN and call.trains:
                cut = call.start
            elif call.role != CLAIM:
                break
        return cut
    if pattern.is_first:
        return first.start
    # The batch was fetched unseen, at some time since the last call that ended an iteration.
    if earlier and earlier[-1].trains is False:
        return _end_of_pass(pattern, earlier[-1], first)
    return max((call.stop for call in earlier if call.stop < first.start), default=-1)


def _label_gaps(
    pattern: Pattern, calls: list[Call], cut: int, regular: RegularCalls
) -> list[Label]:
    """For each mark, the label of the time after it if no call is open then.

    An extra entry at the end, index -1, is for the time before the first mark.
    """
    size = len(pattern.codes)
    gaps = [OTHER] * (size + 1)

    def fill(start: int, stop: int, label: Label) -> None:
        for place in range(start, stop):
            gaps[place] = label

    training = [call for call in calls if call.trains and call.start >= cut]
    has_loader = any(call.role == FETCH for call in training)
    # An update by hand is noticed late, but may follow the return of the function that made it.
    updates = [
        place - 1 if pattern.codes[place - 1] == protocol.RETURNED else place
        for place, code in enumerate(pattern.codes)
        if code in (protocol.UPDATE, protocol.UPDATE_AGAIN)
    ]
    if training:
        # With no forward to be seen, the time before backward is the forward.
        has_no_forward = training[0].site.kind == protocol.BACKWARD
        fill(
            cut if has_no_forward else training[0].start,
            max([training[-1].stop, *updates]),
            LOSS_AND_REST,
        )
    for call, following in pairwise(training):
        if call.role in LOADING:
            until = min(following.start, _next_call(pattern, call.stop))
            if following.role in LOADING and call.role != FETCH:
                fill(call.stop, following.start, WAIT)
            elif call.site.wrapped and (regular.has_forwards or following.role in LOADING):
                fill(call.stop, until, LOADER_WRAPPER)
            elif following.role == FORWARD:
                fill(call.stop, following.start, BEFORE_FORWARD)
        elif call.site.kind == protocol.BACKWARD and following.role == FORWARD and not has_loader:
            # The next micro-batch is fetched unseen, unless another optimizer goes next.
            has_updated = any(call.stop < update < following.start for update in updates)
            fill(call.stop, following.start, LOSS_AND_REST if has_updated else OTHER)

    for members, next_call in _list_validation_passes(calls):
        if not regular.has_forwards or any(call.role in (FORWARD, VALIDATE) for call in members):
            last = max(members, key=lambda call: call.stop)
            fill(members[0].start, _end_of_pass(pattern, last, next_call), METRICS)
    return gaps


def _list_validation_passes(calls: list[Call]) -> list[tuple[list[Call], Call | None]]:
    """Each unbroken series of calls that do not train, with the call that follows it."""
    passes: list[tuple[list[Call], Call | None]] = []
    members: list[Call] = []
    following = None
    for call in calls:
        if call.trains is False:
            members.append(call)
            following = None
        elif members and call.start > members[-1].stop:
            following = following or call
            if call.trains:
                passes.append((members, following))
                members = []
    return [*passes, (members, following)] if members else passes


def _end_of_pass(pattern: Pattern, last: Call, following: Call | None) -> int:
    """Metrics go on until the pass's function returns, or failing that until they are reported."""
    if last.role == VALIDATE:
        return last.stop
    for place in range(last.stop, len(pattern.codes)):
        if pattern.codes[place] == protocol.RETURNED:
            return place
        if following is not None and following.trains and place >= following.start:
            break
    is_reported = following is not None and following.site.kind == "logging"
    return following.start if following is not None and is_reported else last.stop


def _next_call(pattern: Pattern, place: int) -> int:
    later = range(place, len(pattern.codes))
    return next((each for each in later if pattern.codes[each] >= protocol.FIRST_SITE), later.stop)


def _find_closures(calls: list[Call]) -> set[int]:
    """The places between a step's start and the last backward inside it."""
    places: set[int] = set()
    step = None
    for call in calls:
        if call.site.kind == protocol.OPTIMIZER:
            step = call
        elif call.site.kind == protocol.BACKWARD and step is not None and call.start < step.stop:
            places.update(range(step.start, call.start))
    return places


def _find_worker_starts(calls: list[Call]) -> set[int]:
    """Where a loader's workers are started, awaited for their first batch, or shut down."""
    places = set()
    openings: dict[int, int] = {}
    for call in calls:
        if call.role == OPEN:
            openings[call.loader] = call.start
        elif call.role in (FETCH, END) and call.site.loader and call.site.loader.workers:
            if call.loader in openings:
                places |= {openings.pop(call.loader), call.start}
            elif call.role == END:
                places.add(call.start)
    return places
