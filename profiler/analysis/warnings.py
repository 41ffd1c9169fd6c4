"""Says where a report may mislead.

Each check returns its warning's message, or None. Its docstring is its row in docs/warnings.md.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..inside import protocol
from ..inside.phases import STEADY
from ..store.records import ATTACHED, CUTS, IMPORTED, UNSURE, Loader, ReportWarning, WarningNote
from ..units import duration
from .measured import MeasuredProcess
from .rehearsal import find_failure, locate_failure
from .resource_use import measure_crowding
from .samples.lines import guess_loading_function
from .samples.placement import LEAST_STACKS
from .timeline.labels import VALIDATION_FORWARD, WAIT, WORKER_START

LEAST_SAMPLES = 100  # With fewer stacks, a line's share can be off by five points.
_SMALL_SHARE_OF_EPOCH = 0.1
_LEAST_VALIDATION_BATCHES = 3  # Lightning's sanity check has two.
_LEAST_DRIFT_ITERATIONS = 6  # two for each third of the window
_DRIFT_RATIO = 1.3  # Identical iterations on a busy machine differ by almost this much.
_OVERSHOOT_RATIO = 1.1  # A middle third that lies this far beyond both ends shows noise, not drift.

_NO_LOADER = "No DataLoader feeds the loop, so loading was not measured apart from the rest."
_CUT_OFF = "The records end before the run did, as on a full disk. The figures cover them."
_LOST_TRACE = (
    "The stored trace is missing or damaged, so these are the host's times, and work on a device "
    "counts for whichever phase waits for it. Import the trace again."
)
_FAILED_PREVIEW = (
    "The script failed after the preview had ended an epoch early, which may be the cause. "
    "--stop and --window epoch end nothing early."
)
_ESTIMATE = (
    "These phases are an estimate from stacks alone. Validation is known only by its function's "
    "name, and a wait for a GPU counts for the line that waits. `trainprof run` measures them."
)


def find_warnings(measured: MeasuredProcess) -> list[ReportWarning]:
    process = measured.process
    if process.launch.origin == ATTACHED:
        return [ReportWarning("estimate", _ESTIMATE)]
    # One of each kind, since a damaged file can give thousands that differ only in their details.
    noted: dict[str, str] = {}
    for note in process.notes_of(WarningNote):
        noted.setdefault(note.id, note.message)
    warnings = [ReportWarning(id, message) for id, message in noted.items()]
    if process.launch.origin == IMPORTED:
        if measured.has_lost_trace:
            warnings.append(ReportWarning("no-trace", _LOST_TRACE))
        if measured.window.phases["data"].seconds is None:
            warnings.append(ReportWarning("no-loader", _NO_LOADER))
        return warnings
    is_cut_off = measured.has_finished and protocol.ENDED not in process.stages
    if is_cut_off and "capture-fault" not in noted:
        warnings.append(ReportWarning("capture-fault", _CUT_OFF))
    warnings += process.launch.warnings
    if measured.window.iterations:
        for id, check in CHECKS.items():
            if message := check(measured):
                warnings.append(ReportWarning(id, message))
    return warnings


def _failed_preview(measured: MeasuredProcess) -> str | None:
    """The script failed in a preview, and the skipping is or may be the cause."""
    launch = measured.process.launch
    if launch.blame in (CUTS, UNSURE) and (failure := find_failure(measured)):
        where = locate_failure(measured, failure)
        what = f"The rehearsal failed at {where} ({failure.message})"
        if launch.blame == CUTS:
            return f"{what}, because it was cut short. The real job is not in question."
        return f"{what}, and its cuts may be why. A larger --budget repeats more of it whole."
    # Earlier releases' previews ended an epoch early, and did not rehearse.
    is_explained = launch.interrupted or any(x.id == "file-guard" for x in launch.warnings)
    if not launch.exit_code or is_explained or "ended_epoch" not in measured.process.facts:
        return None
    return _FAILED_PREVIEW


def _short_run(measured: MeasuredProcess) -> str | None:
    """The run had fewer iterations than the window."""
    launch, window = measured.process.launch, measured.window
    covered = f"The figures are for iterations {window.start + 1} to {window.stop}."
    if launch.window_stop is None:
        has_ended = protocol.WINDOW_CLOSED in measured.process.stages or measured.has_finished
        return None if has_ended else f"The run ended within its first epoch. {covered}"
    if window.stop >= launch.window_stop or protocol.REHEARSING in measured.process.stages:
        return None
    message = (
        f"The run had {measured.timeline.iterations} iterations, too few for the window "
        f"{launch.window_start}:{launch.window_stop}. {covered}"
    )
    if window.start != launch.window_start:
        message += f" To sample their stacks, use --window {window.start}:{window.stop}."
    return message


def _no_loader(measured: MeasuredProcess) -> str | None:
    """No DataLoader feeds the loop, so loading was not measured."""
    if measured.window.phases["data"].seconds is not None:
        return None
    frame = guess_loading_function(measured.sampled.loop, measured.code)
    if frame is None:
        return f"{_NO_LOADER} Name its function with --phase data=FUNCTION."
    name = frame[2].replace("<locals>.", "")
    return (
        f"{_NO_LOADER} {name} ({measured.code.where(frame)}) looks like it: "
        f"run again with --phase data={name}."
    )


def _phase_not_found(measured: MeasuredProcess) -> str | None:
    """A function given to `--phase` was never seen to run."""
    called = {
        site.name for site in measured.process.sites.values() if site.kind == protocol.ASSIGNED
    }
    missing = [name for _, name in measured.process.launch.assignments if name not in called]
    if not missing:
        return None
    return (
        f"--phase saw no call of {', '.join(missing)}. Give a function that exists before the "
        "window opens, as NAME, CLASS.METHOD or MODULE.NAME."
    )


def _no_validation(measured: MeasuredProcess) -> str | None:
    """The window holds no validation."""
    # A preview's forecast names what it did not reach.
    if measured.window.phases["validation"].seconds or measured.process.launch.preview:
        return None
    # Only a loader shows where an epoch ends.
    remedy = "--window epoch" if _training_loader(measured) else "a longer --window"
    if share := measured.whole_run.phases["validation"].share:
        return (
            f"The window holds no validation, which took {share:.0%} of the whole run. "
            f"Use {remedy} to see inside it."
        )
    if measured.has_finished or measured.process.launch.window_stop is None:
        return None
    if seconds := _time_early_validation(measured):
        return (
            f"The only validation came before the first update, so its {duration(seconds)} count "
            "as setup. Use --preview to price it at its real period."
        )
    return f"The run ended before any validation. If one comes later, use --preview or {remedy}."


def _time_early_validation(measured: MeasuredProcess) -> float:
    """The seconds of a validation before training. A lone forward there only checks shapes."""
    timeline = measured.timeline
    labels = [timeline.labels[number] for number in timeline.label_of[: timeline.cuts[0]]]
    if labels.count(VALIDATION_FORWARD) < _LEAST_VALIDATION_BATCHES:
        return 0.0
    lengths_ns = np.diff(timeline.times_ns[: len(labels) + 1])
    return float(lengths_ns[[label.phase == "validation" for label in labels]].sum()) / 1e9


def _part_of_epoch(measured: MeasuredProcess) -> str | None:
    """The window is under a tenth of an epoch."""
    loader, batches = _training_loader(measured), _window_batches(measured)
    if measured.process.launch.preview:
        return None
    if not loader or not loader.batches or batches >= _SMALL_SHARE_OF_EPOCH * loader.batches:
        return None
    return (
        f"The window covers {batches} of an epoch's {loader.batches} batches, and none of the work "
        "at its end. Use --preview to get there, or --window epoch to cover all of one."
    )


def _drifting(measured: MeasuredProcess) -> str | None:
    """Iterations get steadily faster or slower within the window."""
    window = measured.window
    # A rehearsal times the job's later iterations too, so drift cannot mislead it.
    if window.iterations < _LEAST_DRIFT_ITERATIONS or measured.rehearsed is not None:
        return None
    rows = measured.timeline.phase_seconds().loc[window.start + 1 : window.stop]
    steady = rows[list(STEADY)].sum(axis=1).to_numpy()
    batches = np.maximum(1, measured.timeline.batches[window.start : window.stop])
    # Accumulation may warm up, and then an update takes longer while a batch does not.
    by_iteration, by_batch = _find_drift(steady), _find_drift(steady / batches)
    if by_iteration is None or by_batch is None:
        return None
    first, last = by_iteration
    if (first < last) != (by_batch[0] < by_batch[1]):
        return None
    return (
        "Iteration time is still drifting: without validation, plots, logs and saves, it is "
        f"{first * 1e3:.1f} ms early in the window and {last * 1e3:.1f} ms late. "
        f"Try --window {window.stop}:{window.stop + window.iterations}."
    )


def _find_drift(seconds: NDArray[np.float64]) -> tuple[float, float] | None:
    """The medians of the first and the last third, if they differ and the middle lies between."""
    first, middle, last = (float(np.median(third)) for third in np.array_split(seconds, 3))
    low, high = sorted((first, last))
    is_steady = low / _OVERSHOOT_RATIO <= middle <= high * _OVERSHOOT_RATIO
    return (first, last) if is_steady and high > _DRIFT_RATIO * low else None


def _prefetch_drained(measured: MeasuredProcess) -> str | None:
    """Workers could have loaded over half of the window's batches beforehand."""
    loader, window, batches = _training_loader(measured), measured.window, _window_batches(measured)
    queued = loader.workers * (loader.prefetch_factor or 0) if loader else 0
    if measured.rehearsed is not None:  # A rehearsal times loading once the queues are empty.
        return None
    if 2 * queued <= batches or not queued or WORKER_START.part in window.phases["data"].parts:
        return None
    return (
        f"The workers may have had {queued} batches ready beforehand, and the window used only "
        f"{batches}, so loading may look faster than it is. Try --window {queued}:{queued * 5}."
    )


def _few_samples(measured: MeasuredProcess) -> str | None:
    """Few stacks were sampled, so the times of lines are rough."""
    count = measured.sampled.count
    if count >= LEAST_SAMPLES:
        return None
    return (
        f"Only {count} stacks were sampled, so the time of functions is rough, and lines with "
        f"under {LEAST_STACKS} are left out. Phases are not affected. A longer --window gives more."
    )


def _busy_machine(measured: MeasuredProcess) -> str | None:
    """Other programs had many of the cores during a preview."""
    ranks = measured.process.about.world_size or 1
    if measured.rehearsed is None or measure_crowding(measured, ranks) is None:
        return None
    return (
        "Other programs had many of the cores, so the job may be much quicker on a quiet machine. "
        "The forecast's range is widened for that."
    )


def _untimed_device(measured: MeasuredProcess) -> str | None:
    """The device cannot be timed, so the times are the host's."""
    devices = measured.process.facts.get("devices", [])
    untimed = [each for each in devices if not each.startswith(("cpu", "cuda", "meta"))]
    if not untimed or "synchronized" in measured.process.facts:
        return None
    return (
        f"The device {untimed[0]} cannot be timed, so these are the host's times: its work counts "
        "for whichever phase waits for it."
    )


def _synchronized(measured: MeasuredProcess) -> str | None:
    """The device was timed by waiting for it, so loading did not overlap its work."""
    if not measured.process.facts.get("synchronized"):
        return None
    message = (
        "To time this device, trainprof waited for it at each change of phase. So loading did not "
        "overlap its work there, as it may in a run of your own."
    )
    if measured.rehearsed is None:
        message += " Outside the window, the split is by the host's times."
    return message


def _training_loader(measured: MeasuredProcess) -> Loader | None:
    sites = measured.timeline.sites_labelled(WAIT, measured.process.sites)
    return next((site.loader for site in sites if site.loader), None)


def _window_batches(measured: MeasuredProcess) -> int:
    return int(measured.timeline.batches[measured.window.start : measured.window.stop].sum())


CHECKS: dict[str, Callable[[MeasuredProcess], str | None]] = {
    "preview-failed": _failed_preview,
    "busy-machine": _busy_machine,
    "short-run": _short_run,
    "untimed-device": _untimed_device,
    "synchronized": _synchronized,
    "no-loader": _no_loader,
    "phase-not-found": _phase_not_found,
    "no-validation": _no_validation,
    "part-of-epoch": _part_of_epoch,
    "drifting": _drifting,
    "prefetch-drained": _prefetch_drained,
    "few-samples": _few_samples,
}
