"""Says where a comparison may mislead.

Each check yields its warning's messages. Its docstring is its row in docs/warnings.md.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from ...analysis.warnings import LEAST_SAMPLES
from ...store.records import Launch, ReportWarning
from .alignment import AlignedRun, AlignedRuns
from .comparison_result import Difference, PhaseChange
from .differences import HARDWARE, WORK, find_mixed
from .shares import ByShares
from .statistics import ASSUMED_NOISE, ENOUGH_RUNS, SAME_WITHIN
from .timing import has_loader

# A run's own warnings that bear on its time.
INHERITED = ("incomplete", "capture-fault", "drifting", "prefetch-drained")
_LEAST_SHARE = 0.01  # of an iteration, for a phase to be worth a warning


@dataclass(frozen=True)
class _Evidence:
    aligned: AlignedRuns
    phases: dict[str, PhaseChange]
    differences: list[Difference]
    by_shares: ByShares | None

    @property
    def sides(self) -> dict[str, list[AlignedRun]]:
        return {"before": self.aligned.before, "after": self.aligned.after}

    @property
    def runs(self) -> list[AlignedRun]:
        return [*self.aligned.before, *self.aligned.after]

    @property
    def fewest_runs(self) -> int:
        return min(map(len, self.sides.values()))

    @property
    def launches(self) -> list[list[Launch]]:
        """By side."""
        sides = self.sides.values()
        return [[run.figures.analysis.measured.process.launch for run in side] for side in sides]

    @property
    def has_same_run(self) -> bool:
        before, after = self.launches
        return any(launch in after for launch in before if launch.started_ns)

    def is_notable(self, seconds: float) -> bool:
        return seconds >= _LEAST_SHARE * fmean(run.total for run in self.runs)

    def name_differences(self, names: tuple[str, ...]) -> str:
        return " and ".join(each.name for each in self.differences if each.name in names)


def find_warnings(
    aligned: AlignedRuns,
    phases: dict[str, PhaseChange],
    differences: list[Difference],
    by_shares: ByShares | None,
) -> list[ReportWarning]:
    evidence = _Evidence(aligned, phases, differences, by_shares)
    found = [ReportWarning(id, text) for id, check in CHECKS.items() for text in check(evidence)]
    return [*found, *_list_inherited(evidence)]


def _list_inherited(evidence: _Evidence) -> Iterator[ReportWarning]:
    for name, side in evidence.sides.items():
        warnings = [each for run in side for each in run.figures.analysis.report.warnings]
        for id in INHERITED:
            found = [each for each in warnings if each.id == id]
            # One run in several that drifts is noise, which the interval already holds.
            if found and (id != "drifting" or 2 * len(found) > len(side)):
                yield ReportWarning(id, f"{name.capitalize()}: {found[0].message}")


def _noisy_machine(evidence: _Evidence) -> Iterator[str]:
    """The speed-up comes from the phases' shares, and not from the wall clock."""
    if (by_shares := evidence.by_shares) is not None:
        wall = by_shares.by_wall_clock
        yield (
            f"Whole runs vary so much that the wall clock gives {wall.value:.2f}x ({wall.low:.2f} "
            f"to {wall.high:.2f}). The speed-up is from the share of "
            f"{' and '.join(by_shares.moved)}, and takes the other phases to be unchanged. If your "
            "change touched them too, make more runs."
        )


def _single_run(evidence: _Evidence) -> Iterator[str]:
    """A side has one run, so its noise is assumed."""
    if evidence.fewest_runs == 1:
        yield _describe_assumed_noise(evidence, "one run")


def _few_runs(evidence: _Evidence) -> Iterator[str]:
    """A side has two runs, so its noise is assumed."""
    if 1 < evidence.fewest_runs < ENOUGH_RUNS:
        yield _describe_assumed_noise(evidence, "two runs")


def _describe_assumed_noise(evidence: _Evidence, runs: str) -> str:
    names = [name for name, side in evidence.sides.items() if len(side) == evidence.fewest_runs]
    return (
        f"With {runs} {names[0] if len(names) == 1 else 'a side'}, run-to-run noise is assumed, "
        "and the interval is widened to allow for it. To measure it, run the two commands in "
        "turn, five times each, with trainprof run --append."
    )


def _same_run(evidence: _Evidence) -> Iterator[str]:
    """Both folders hold the same run."""
    if evidence.has_same_run:
        yield "Both sides hold the same run."


def _not_alternated(evidence: _Evidence) -> Iterator[str]:
    """All of one side ran before the other."""
    earlier, later = sorted([launch.created for launch in side] for side in evidence.launches)
    is_in_blocks = max(earlier) < min(later)
    if is_in_blocks and evidence.fewest_runs >= ENOUGH_RUNS and not evidence.has_same_run:
        yield (
            "All of one side ran before the other, so a change in the machine's load between them "
            "would pass for yours. Run the two commands in turn, with --append."
        )


def _mixed_runs(evidence: _Evidence) -> Iterator[str]:
    """The runs in one folder differ in their command or settings."""
    for name, side in evidence.sides.items():
        if mixed := find_mixed([run.figures for run in side]):
            yield (
                f"The runs {name} differ among themselves in {', '.join(mixed)}, which counts as "
                "noise. Keep one command to a folder."
            )


def _different_hardware(evidence: _Evidence) -> Iterator[str]:
    """The processor, cores, memory or device differ."""
    if names := evidence.name_differences(HARDWARE):
        yield f"The runs differ in {names}, which may be the cause of any change in speed."


def _different_work(evidence: _Evidence) -> Iterator[str]:
    """The transforms, input size or number of samples differ."""
    if names := evidence.name_differences(WORK):
        yield f"The runs differ in {names}, so they may not train or score the model alike."


def _different_batch_size(evidence: _Evidence) -> Iterator[str]:
    """The batch size, accumulation or ranks differ, so samples a second are compared."""
    if not evidence.aligned.is_per_sample:
        return
    before, after = (side[0].figures.workload for side in evidence.sides.values())
    message = (
        f"An iteration had {before.nominal_samples:.0f} samples before and "
        f"{after.nominal_samples:.0f} after, so samples a second are compared. Another batch "
        "size also changes how the model learns."
    )
    if not all(each.loader and each.loader.batch_size for each in (before, after)):
        message += " A batch's size was taken from the first dimension of the input."
    yield message


def _unknown_batch_size(evidence: _Evidence) -> Iterator[str]:
    """The batch size was not recorded, and is taken to be the same."""
    samples = [side[0].figures.workload.samples for side in evidence.sides.values()]
    if None in samples and not evidence.aligned.is_per_sample:
        yield (
            "The batch size was not recorded on both sides, so iterations are compared as if it "
            "were the same."
        )


def _phase_left_out(evidence: _Evidence) -> Iterator[str]:
    """One side was too short to meet a phase, so it is left out of both."""
    for phase in evidence.aligned.left_out:
        costs = [run.recurring[phase].seconds_per_iteration * run.scale for run in evidence.runs]
        if evidence.is_notable(max(costs)):
            has_it_before = all(run.recurring[phase].seconds for run in evidence.aligned.before)
            yield (
                f"The run {'after' if has_it_before else 'before'} was too short to show its "
                f"{_name_work(phase)}, so that is left out of both sides. To count it, profile "
                "for longer, or without --stop."
            )


def _phase_not_seen(evidence: _Evidence) -> Iterator[str]:
    """A stopped run should have met a phase and did not, so it counts as removed."""
    for name, side in evidence.sides.items():
        for phase, seconds in side[0].unseen.items():
            if evidence.is_notable(seconds):
                yield (
                    f"The run {name} had no {_name_work(phase)} in "
                    f"{side[0].recurring[phase].period:.0f} iterations. It counts as none, and "
                    "the interval allows for it coming just after."
                )


def _name_work(phase: str) -> str:
    return "restart of workers" if phase == "data" else phase


def _page_cache(evidence: _Evidence) -> Iterator[str]:
    """One side read from storage, and the other from the page cache."""
    for name, side in evidence.sides.items():
        if side is evidence.aligned.from_storage:
            megabytes = fmean(run.figures.storage_bytes or 0 for run in side) / 1e6
            yield (
                f"The run {name} read {megabytes:.2g} MB an iteration from storage, while the "
                "other was served from the page cache. So the data phase gets no verdict, and the "
                f"interval allows for the cache being the cause. Make the run {name} again."
            )


def _no_loader(evidence: _Evidence) -> Iterator[str]:
    """Loading was measured on one side only."""
    names = [name for name, side in evidence.sides.items() if not has_loader(side)]
    if len(names) == 1:
        yield (
            f"Loading was not measured {names[0]}, and is counted as other there. The total is "
            "fair, but those two phases get no verdict."
        )


def _overlap(evidence: _Evidence) -> Iterator[str]:
    """Compute grew as loading shrank, because of the device or the workers."""
    compute = evidence.phases["compute"]
    has_grown = (compute.after_scaled_ms or 0) > (compute.before_ms or 0) * (1 + ASSUMED_NOISE)
    is_slower = has_grown or compute.verdict == "slower"
    if evidence.phases["data"].verdict != "faster" or not is_slower:
        return
    runs = [side[0] for side in evidence.sides.values()]
    busy = [(run.figures.device_seconds or 0) * run.scale for run in runs]
    workers = [getattr(run.figures.workload.loader, "workers", 0) for run in runs]
    if all(busy) and abs(busy[1] / busy[0] - 1) <= SAME_WITHIN:
        yield (
            f"Compute takes longer, but the device's own work does not ({busy[0] * 1e3:.3g} ms, "
            f"then {busy[1] * 1e3:.3g} ms). Time that was spent waiting for data is now spent "
            "waiting for the device, or on the host."
        )
    elif workers[1] > workers[0]:
        yield (
            "Compute takes longer now that there are more loader workers. They may be taking its "
            "cores, so judge them by the total and not by the data phase."
        )


def _few_samples(evidence: _Evidence) -> Iterator[str]:
    """A side has few stacks, so the changes in functions are rough."""
    counts = {
        name: sum(run.figures.analysis.measured.sampled.count for run in side)
        for name, side in evidence.sides.items()
    }
    name = min(counts, key=lambda name: counts[name])
    if 0 < counts[name] < LEAST_SAMPLES:  # With none, no functions are compared.
        yield (
            f"Only {counts[name]} stacks were sampled {name}, so the changes in functions are "
            "rough; those in phases are not affected. A longer --window gives more."
        )


CHECKS: dict[str, Callable[[_Evidence], Iterator[str]]] = {
    "noisy-machine": _noisy_machine,
    "single-run": _single_run,
    "few-runs": _few_runs,
    "same-run": _same_run,
    "not-alternated": _not_alternated,
    "mixed-runs": _mixed_runs,
    "different-hardware": _different_hardware,
    "different-work": _different_work,
    "different-batch-size": _different_batch_size,
    "unknown-batch-size": _unknown_batch_size,
    "phase-left-out": _phase_left_out,
    "phase-not-seen": _phase_not_seen,
    "page-cache": _page_cache,
    "no-loader": _no_loader,
    "overlap": _overlap,
    "few-samples": _few_samples,
}
