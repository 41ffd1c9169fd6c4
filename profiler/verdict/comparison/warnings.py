"""Says where a comparison may mislead."""

from collections.abc import Iterator
from statistics import fmean

from ...analysis.warnings import LEAST_SAMPLES
from ...store.records import ReportWarning
from .alignment import AlignedRun, AlignedRuns
from .comparison_result import Difference, PhaseChange
from .differences import HARDWARE, WORK, find_mixed
from .shares import ByShares
from .statistics import ASSUMED_NOISE, ENOUGH_RUNS, SAME_WITHIN
from .timing import has_loader

_LEAST_SHARE = 0.01  # of an iteration, for a phase to be worth a warning
# A run's own warnings that bear on its time.
_CARRIED_OVER = ("incomplete", "capture-fault", "drifting", "prefetch-drained")

_Sides = dict[str, list[AlignedRun]]


def find_warnings(
    aligned: AlignedRuns,
    phases: dict[str, PhaseChange],
    differences: list[Difference],
    by_shares: ByShares | None,
) -> list[ReportWarning]:
    sides = {"before": aligned.before, "after": aligned.after}
    return [
        *_on_shares(by_shares),
        *_on_runs(sides),
        *_on_differences(differences),
        *_on_work(aligned),
        *_on_unseen_phases(aligned, sides),
        *_on_loading(aligned, sides),
        *_on_overlap(aligned, phases),
        *_on_samples(sides),
        *_carry_over(sides),
    ]


def _on_shares(by_shares: ByShares | None) -> Iterator[ReportWarning]:
    if by_shares is not None:
        wall = by_shares.by_wall_clock
        yield ReportWarning(
            "noisy-machine",
            f"Whole runs vary so much that the wall clock gives {wall.value:.2f}x ({wall.low:.2f} "
            f"to {wall.high:.2f}). The speed-up is from the share of "
            f"{' and '.join(by_shares.moved)}, and takes the other phases to be unchanged. If your "
            "change touched them too, make more runs.",
        )


def _on_runs(sides: _Sides) -> Iterator[ReportWarning]:
    counts = [len(side) for side in sides.values()]
    remedy = (
        "To measure it, run the two commands in turn, five times each, with trainprof run --append."
    )
    if min(counts) < ENOUGH_RUNS:
        number = {1: "one run", 2: "two runs"}[min(counts)]
        which = "a side" if counts[0] == counts[1] else list(sides)[counts.index(min(counts))]
        yield ReportWarning(
            "single-run" if min(counts) == 1 else "few-runs",
            f"With {number} {which}, run-to-run noise is assumed, and the interval is widened "
            f"to allow for it. {remedy}",
        )
    launches = [[run.figures.analysis.measured.process.launch for run in s] for s in sides.values()]
    times = sorted([launch.created for launch in side] for side in launches)
    if any(launch in launches[1] for launch in launches[0] if launch.started_ns):
        yield ReportWarning("same-run", "Both sides hold the same run.")
    elif min(counts) >= ENOUGH_RUNS and max(times[0]) < min(times[1]):
        yield ReportWarning(
            "not-alternated",
            "All of one side ran before the other, so a change in the machine's load between them "
            "would pass for yours. Run the two commands in turn, with --append.",
        )
    for name, side in sides.items():
        if mixed := find_mixed([run.figures for run in side]):
            yield ReportWarning(
                "mixed-runs",
                f"The runs {name} differ among themselves in {', '.join(mixed)}, which counts as "
                "noise. Keep one command to a folder.",
            )


def _on_differences(differences: list[Difference]) -> Iterator[ReportWarning]:
    for id, names, effect in (
        ("different-hardware", HARDWARE, "which may be the cause of any change in speed"),
        ("different-work", WORK, "so they may not train or score the model alike"),
    ):
        if found := [each.name for each in differences if each.name in names]:
            yield ReportWarning(id, f"The runs differ in {' and '.join(found)}, {effect}.")


def _on_work(aligned: AlignedRuns) -> Iterator[ReportWarning]:
    before, after = (side[0].figures.workload for side in (aligned.before, aligned.after))
    if aligned.is_per_sample:
        guessed = not all(each.loader and each.loader.batch_size for each in (before, after))
        source = " A batch's size was taken from the first dimension of the input." * guessed
        yield ReportWarning(
            "different-batch-size",
            f"An iteration had {before.nominal_samples:.0f} samples before and "
            f"{after.nominal_samples:.0f} after, so samples a second are compared. Another batch "
            f"size also changes how the model learns.{source}",
        )
    elif before.samples is None or after.samples is None:
        yield ReportWarning(
            "unknown-batch-size",
            "The batch size was not recorded on both sides, so iterations are compared as if it "
            "were the same.",
        )


def _on_unseen_phases(aligned: AlignedRuns, sides: _Sides) -> Iterator[ReportWarning]:
    runs = [*aligned.before, *aligned.after]
    least = _LEAST_SHARE * fmean(run.total for run in runs)
    for phase in aligned.left_out:
        if max(run.recurring[phase].seconds_per_iteration * run.scale for run in runs) >= least:
            name = next(
                n for n, s in sides.items() if any(not r.recurring[phase].seconds for r in s)
            )
            yield ReportWarning(
                "phase-left-out",
                f"The run {name} was too short to show its {_name_work(phase)}, so that is left "
                "out of both sides. To count it, profile for longer, or without --stop.",
            )
    for name, side in sides.items():
        for phase, seconds in side[0].unseen.items():
            if seconds >= least:
                yield ReportWarning(
                    "phase-not-seen",
                    f"The run {name} had no {_name_work(phase)} in "
                    f"{side[0].recurring[phase].period:.0f} iterations. It counts as none, and "
                    "the interval allows for it coming just after.",
                )


def _name_work(phase: str) -> str:
    return "restart of workers" if phase == "data" else phase


def _on_loading(aligned: AlignedRuns, sides: _Sides) -> Iterator[ReportWarning]:
    for name, side in sides.items():
        if side is aligned.from_storage:
            megabytes = fmean(run.figures.storage_bytes or 0 for run in side) / 1e6
            yield ReportWarning(
                "page-cache",
                f"The run {name} read {megabytes:.2g} MB an iteration from storage, while the "
                "other was served from the page cache. So the data phase gets no verdict, and the "
                f"interval allows for the cache being the cause. Make the run {name} again.",
            )
        if not has_loader(side) and any(map(has_loader, sides.values())):
            yield ReportWarning(
                "no-loader",
                f"Loading was not measured {name}, and is counted as other there. The total is "
                "fair, but those two phases get no verdict.",
            )


def _on_overlap(aligned: AlignedRuns, phases: dict[str, PhaseChange]) -> Iterator[ReportWarning]:
    """Why compute can grow when loading shrinks, though nobody touched the model."""
    compute = phases["compute"]
    has_grown = (compute.after_scaled_ms or 0) > (compute.before_ms or 0) * (1 + ASSUMED_NOISE)
    if phases["data"].verdict != "faster" or not (compute.verdict == "slower" or has_grown):
        return
    before, after = aligned.before[0], aligned.after[0]
    busy = [(run.figures.device_seconds or 0) * run.scale for run in (before, after)]
    workers = [getattr(run.figures.workload.loader, "workers", 0) for run in (before, after)]
    if all(busy) and abs(busy[1] / busy[0] - 1) <= SAME_WITHIN:
        yield ReportWarning(
            "overlap",
            f"Compute takes longer, but the device's own work does not ({busy[0] * 1e3:.3g} ms, "
            f"then {busy[1] * 1e3:.3g} ms). Time that was spent waiting for data is now spent "
            "waiting for the device, or on the host.",
        )
    elif workers[1] > workers[0]:
        yield ReportWarning(
            "overlap",
            "Compute takes longer now that there are more loader workers. They may be taking its "
            "cores, so judge them by the total and not by the data phase.",
        )


def _on_samples(sides: _Sides) -> Iterator[ReportWarning]:
    counts = {
        name: sum(run.figures.analysis.measured.sampled.count for run in side)
        for name, side in sides.items()
    }
    name = min(counts, key=counts.__getitem__)
    if 0 < counts[name] < LEAST_SAMPLES:  # With none, no functions are compared.
        yield ReportWarning(
            "few-samples",
            f"Only {counts[name]} stacks were sampled {name}, so the changes in functions are "
            "rough; those in phases are not affected. A longer --window gives more.",
        )


def _carry_over(sides: _Sides) -> Iterator[ReportWarning]:
    for name, side in sides.items():
        warnings = [each for run in side for each in run.figures.analysis.report.warnings]
        for id in _CARRIED_OVER:
            found = [each for each in warnings if each.id == id]
            # One run in several that drifts is noise, which the interval already holds.
            if found and (id != "drifting" or 2 * len(found) > len(side)):
                yield ReportWarning(id, f"{name.capitalize()}: {found[0].message}")
