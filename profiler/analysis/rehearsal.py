"""How far a rehearsal got, what it did not see, and whether the job will fail."""

from collections.abc import Iterator

from ..inside import protocol
from ..store.notes import find_first_failure, read_trial_notes
from ..store.records import CUTS, SCRIPT, Failure, Unseen
from ..units import count
from .job import JobShape
from .measured import MeasuredProcess
from .schema import LateFailure, Rehearsal

_REASONS = {
    "python": "all that follows the window, since this Python's loops cannot be skipped",
    "stream": "the end of a data set with no length, which is taken to outlast the loop's limit",
    "stopped": "the last {turns} of a loop that stopped early, as meaningless metrics can make it. "
    "They are counted at the pace of the others",
    "stopped-open": "the end of a loop that stopped early, as meaningless metrics can make it. It "
    "is counted up to its next limit",
}


def describe_rehearsal(measured: MeasuredProcess, job: JobShape) -> Rehearsal | None:
    process = measured.process
    if not process.launch.rehearsed:
        return None
    failure, late = find_failure(measured), None
    if failure is not None and process.launch.blame == SCRIPT and measured.rehearsed is not None:
        marked_seconds = measured.rehearsed.seconds_until(failure.time_ns)
        late = LateFailure(
            where=locate_failure(measured, failure),
            message=failure.message,
            epoch=round(failure.epochs) + 1 if job.has_epochs else None,
            after_seconds=measure_unmarked_setup(measured) + marked_seconds,
        )
    return Rehearsal(has_reached_end(measured), list(dict.fromkeys(_list_not_seen(measured))), late)


def has_reached_end(measured: MeasuredProcess) -> bool:
    return measured.rehearsed is not None and measured.rehearsed.reached_end


def is_lower_bound(measured: MeasuredProcess) -> bool:
    is_open = any(note.reason == "stopped-open" for note in measured.process.notes_of(Unseen))
    goes_on = read_trial_notes(measured.process.stem.parent, protocol.FINISHED)
    return is_open or bool(goes_on) or not has_reached_end(measured)


def measure_unmarked_setup(measured: MeasuredProcess) -> float:
    """The seconds of the setup that came before the first mark."""
    times_ns = measured.timeline.marks.times_ns
    marked_ns = int(times_ns[measured.timeline.cuts[0]] - times_ns[0])
    return max(0.0, (measured.setup_seconds or 0.0) - marked_ns / 1e9)


def find_failure(measured: MeasuredProcess) -> Failure | None:
    return find_first_failure(measured.process.stem.parent)


def locate_failure(measured: MeasuredProcess, failure: Failure) -> str | None:
    return failure.place and measured.code.where((*failure.place, ""))


def _list_not_seen(measured: MeasuredProcess) -> Iterator[str]:
    process, job = measured.process, measured.rehearsed
    launch, folder = process.launch, process.stem.parent
    reasons = {note.reason for note in process.notes_of(Unseen)}
    if not has_reached_end(measured) and "python" not in reasons:
        seen = f"all that follows iteration {round(job.reached[-1]) if job else 0:,}"
        if launch.blame == CUTS:
            yield f"{seen}, since the script does not bear being cut short"
        elif launch.exit_code or launch.interrupted:
            yield f"{seen}, where the run ended"
        else:
            yield f"{seen}, for want of time. A larger --budget goes further"
    for note in process.notes_of(Unseen):
        if note.reason in _REASONS:
            yield _REASONS[note.reason].format(turns=count(note.turns, "round"))
    for each in read_trial_notes(folder, protocol.FINISHED):
        yield f"what the command does after training, starting with {each.detail}"
    for each in read_trial_notes(folder, protocol.SKIPPED):
        yield f"the time of {each.detail}"
