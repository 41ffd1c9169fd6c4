"""What a run's page shows beyond its report: iterations in bins, flames, functions and layers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from .compute.breakdown import Breakdown
from .compute.model_charts import Branch, RooflinePlot, build_tree, plot_roofline
from .measured import MeasuredProcess
from .samples.flames import Flame, build_flame, gather_scopes
from .samples.functions import (
    FunctionTime,
    choose_functions,
    choose_source_lines,
    tabulate_functions,
)
from .samples.lines import Code
from .samples.placement import Sample, scale_samples
from .samples.sampled import SETUP, Sampled
from .schema import Report
from .timeline.bins import Bins, bin_run, split_ranks
from .timeline.disturbance import Disturbance, measure_disturbance

# By scope, how many functions are listed from each ranking: the user's, by total and by self time.
_MOST_FUNCTIONS = {"window": 80, "job": 80, "workers": 30, "setup": 20, "ending": 20}
_MOST_WORKER_FLAMES = 32
_MOST_WORKER_FLAME_NODES = 400


class SourceLine(NamedTuple):
    number: int
    seconds: float | None
    text: str | None


class FunctionRow(NamedTuple):
    scope: str
    function: FunctionTime
    scope_seconds: float
    lines: list[SourceLine]


@dataclass(frozen=True)
class Details:
    bins: list[Bins]
    rank_seconds: pd.DataFrame | None  # by rank and phase, if several were timed
    flames: dict[str, Flame]  # by scope: the window or the job, all workers, setup, ending
    worker_flames: dict[str, Flame]  # by the worker's name, if there are several
    functions: list[FunctionRow]
    disturbance: Disturbance
    tree: list[Branch]  # the outermost modules
    roofline: RooflinePlot | None


def gather_details(
    report: Report, measured: MeasuredProcess, sampled: Sampled, compute: Breakdown
) -> Details:
    phases, code = measured.timeline.phase_seconds(), measured.code
    sampled = replace(sampled, setup=_fill_setup(report, sampled.setup))
    start, stop = report.window.start, report.window.stop
    ranks = [each for each in report.ranks if each.window.iterations]
    workers = list(sampled.workers.items())[:_MOST_WORKER_FLAMES]
    return Details(
        bins=bin_run(phases, start, stop),
        rank_seconds=split_ranks(ranks) if len(ranks) > 1 else None,
        flames={scope: build_flame(each, code) for scope, each in gather_scopes(sampled).items()},
        worker_flames={
            name: build_flame(samples, code, _MOST_WORKER_FLAME_NODES)
            for name, samples in workers
            if samples and len(workers) > 1
        },
        functions=_list_functions(sampled, code),
        # After a rehearsal's window the sampler stays on, so no iteration is a baseline.
        disturbance=measure_disturbance(phases, start, stop, measured.disturbed, not report.job),
        tree=build_tree(report.modules or []),
        roofline=plot_roofline(compute),
    )


def _fill_setup(report: Report, samples: list[Sample]) -> list[Sample]:
    """Makes the samples add up to the report's setup, which began before the sampling did."""
    whole, seen = report.setup_seconds or 0.0, sum(each.seconds for each in samples)
    if seen > whole:  # In a rehearsal they also cover the first iteration.
        return scale_samples(samples, {SETUP: whole})
    return [*samples, Sample(SETUP, "", (), whole - seen)]


def _list_functions(sampled: Sampled, code: Code) -> list[FunctionRow]:
    rows = []
    for scope, samples in gather_scopes(sampled).items():
        whole = sum(sample.seconds for sample in samples)
        for function in choose_functions(tabulate_functions(samples, code), _MOST_FUNCTIONS[scope]):
            source = code.sources.get(function.path, [])
            lines = [
                SourceLine(
                    number,
                    function.lines.get(number),
                    source[number - 1].expandtabs() if 0 < number <= len(source) else None,
                )
                for number in choose_source_lines(function, code)
            ]
            rows.append(FunctionRow(scope, function, whole, lines))
    return rows
