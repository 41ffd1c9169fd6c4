"""Assembles the comparison of two sets of analysed runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from ...analysis.assemble import Analysis
from ...analysis.samples.flames import Flame
from ...errors import ProfilerError
from ...store.records import ReportWarning
from .alignment import AlignedRun, align_runs
from .comparison_result import Comparison, SideSummary
from .differences import list_differences
from .follow_up import check_prediction, choose_next_steps, follow_findings
from .function_diff import (
    choose_operator_clock,
    compare_functions,
    compare_layers,
    compare_operators,
    compare_stacks,
)
from .runs import RunFigures, measure_run
from .shares import judge_by_shares
from .statistics import judge_speedup
from .timing import (
    compare_compute_parts,
    compare_phases,
    find_cause,
    measure_speedup,
    widen_by_cause,
)
from .warnings import find_warnings


@dataclass(frozen=True)
class ComparedRuns:
    comparison: Comparison
    before: Analysis  # each side's most typical run
    after: Analysis

    @property
    def flame(self) -> Flame | None:
        return compare_stacks(self.comparison, self.before, self.after)


def assemble(
    before: Sequence[Analysis],
    after: Sequence[Analysis],
    names: tuple[str, str] = ("before", "after"),
) -> ComparedRuns:
    before_runs, after_runs = _measure(before, names[0]), _measure(after, names[1])
    aligned = align_runs(before_runs, after_runs)
    phases = compare_phases(aligned)
    speedup = widen_by_cause(measure_speedup(aligned), phases)
    differences = list_differences(before_runs, after_runs)
    if by_shares := judge_by_shares(aligned, phases, differences, speedup):
        speedup = by_shares.speedup
    verdict = judge_speedup(speedup)
    earlier, later = (
        _sort_most_typical_first(aligned.before),
        _sort_most_typical_first(aligned.after),
    )
    findings = follow_findings(
        [each.report for each in earlier], [each.report for each in later], aligned.left_out
    )
    warnings = find_warnings(aligned, phases, differences, by_shares)
    if skipped := len(before) + len(after) - len(before_runs) - len(after_runs):
        message = f"{skipped} of the runs ended too early to be compared, and were left out."
        warnings.append(ReportWarning("runs-left-out", message))
    comparison = Comparison(
        verdict=verdict,
        speedup=speedup,
        unit="sample" if aligned.is_per_sample else "iteration",
        pairs=len(aligned.rounds) or None,
        judged_on=by_shares.moved if by_shares else None,
        cause=find_cause(phases, verdict),
        before=_describe_side(names[0], aligned.before),
        after=_describe_side(names[1], aligned.after),
        phases=phases,
        compute_parts=compare_compute_parts(aligned),
        functions=compare_functions(aligned),
        layers=compare_layers(aligned),
        operators=compare_operators(aligned),
        operator_clock=choose_operator_clock(aligned),
        findings=findings,
        prediction=check_prediction(findings.resolved, phases, earlier[0], speedup),
        next_steps=choose_next_steps(findings),
        differences=differences,
        warnings=warnings,
    )
    return ComparedRuns(comparison, earlier[0], later[0])


def _measure(analyses: Sequence[Analysis], name: str) -> list[RunFigures]:
    timed = [a for a in analyses if a.report.window.iterations and a.report.window.seconds]
    if not timed:
        raise ProfilerError(
            f"{name} has no timed iteration to compare: its command ended too early, or it was "
            "only sampled by `attach`. Record it with `trainprof run`."
        )
    # A run that broke off before its window's end is used only if there is no better one.
    whole = [each for each in timed if each.report.complete or not _is_cut_short(each)]
    return [measure_run(each) for each in whole or timed]


def _is_cut_short(analysis: Analysis) -> bool:
    stop = analysis.measured.process.launch.window_stop
    return stop is None or analysis.report.window.stop < stop


def _sort_most_typical_first(side: list[AlignedRun]) -> list[Analysis]:
    middle = median(run.total for run in side)
    return [run.figures.analysis for run in sorted(side, key=lambda run: abs(run.total - middle))]


def _describe_side(name: str, side: list[AlignedRun]) -> SideSummary:
    runs_ms = [run.total / run.scale * 1e3 for run in side]
    samples = _mean(run.figures.workload.samples for run in side)
    reports = [run.figures.analysis.report for run in side]
    memories = [report.memory for report in reports if report.memory]
    host = _mean(each.process.peak_bytes for each in memories if each.process)
    workers = _mean(each.workers.peak_bytes for each in memories if each.workers)
    device = _mean(each.device.peak_bytes for each in memories if each.device)
    busy = _mean(run.figures.device_seconds for run in side)
    # Rates of samples and tokens follow from the time that is compared, and so agree with it.
    rate = None if samples is None else samples / fmean(runs_ms) * 1e3
    tokens = _mean(run.figures.tokens_per_sample for run in side)
    efficiencies = [report.efficiency for report in reports if report.efficiency]
    flops = _mean(each.flops_per_second for each in efficiencies)
    peak = _mean(each.peak_flops_per_second for each in efficiencies)
    return SideSummary(
        name=name,
        runs=len(side),
        iteration_ms=fmean(runs_ms),
        runs_ms=runs_ms,
        samples_per_iteration=samples,
        samples_per_second=rate,
        tokens_per_second=rate * tokens if rate and tokens else None,
        flops_per_iteration=_mean(each.flops_per_iteration for each in efficiencies),
        flops_per_second=flops,
        peak_flops_per_second=peak,
        share_of_peak=flops / peak if flops and peak else None,
        device_busy_ms=None if busy is None else busy * 1e3,
        setup_seconds=_mean(report.setup_seconds for report in reports),
        peak_memory_bytes=None if host is None else round(host + (workers or 0)),
        peak_device_bytes=None if device is None else round(device),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None
