"""The sentences that the terminal and the HTML report share."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from trainprof.profiler.analysis.schema import (
    Callee,
    Finding,
    Footprint,
    Line,
    Memory,
    ModuleKind,
    PhaseTime,
    Rank,
    Ratio,
    Report,
    Split,
)
from trainprof.profiler.store.records import ATTACHED, CAPTURED, IMPORTED
from trainprof.profiler.units import count, duration, every, factor, percent, size

from .forecast_text import rough_duration

_OCCASIONAL = {
    "validation": "Validation",
    "plotting": "Plotting",
    "logging": "Logging",
    "checkpoint": "Checkpointing",
}
_OPERATOR_NAMES = {
    "record_param_comms": "a collective between ranks",
    "torch::autograd::AccumulateGrad": "storing a gradient",
    "torch::distributed::reducer::mul_out": "scaling a gradient for DDP",
    "torch.distributed.ddp.reducer::copy_bucket_to_grad": "copying a gradient from DDP's bucket",
    "aten::_local_scalar_dense": "reading a tensor's value",
}
_LEAST_OCCASIONAL_SHARE = 0.005
_LEAST_LINE_SHARE = 0.02  # of the loop
_LEAST_PART_SHARE = 0.005
_LEAST_SETUP_SHARE = 0.2
_LONG_ENDING_SECONDS = 5.0
_LINES_PER_PHASE = 2
_LEAST_FRAMEWORK_SHARE = 0.2  # of the loop, for the functions beneath a line to be shown
_LEAST_LAYER_SHARE = 0.05
_MOST_LAYERS = 3
_LONGEST_PATH = 28
_LEAST_GROWTH_SHARE = 0.001  # of the peak, in each iteration, for growth to be worth a mention


class Gain(NamedTuple):
    figure: str  # empty where there is no sound prediction
    detail: str


def main_split(report: Report) -> Split:
    """The one that the headline, the lines and the flame graph describe."""
    return report.job or report.window


def list_shares(seconds: Mapping[str, float]) -> str:
    """Those that matter, largest first."""
    total = sum(seconds.values()) or 1
    ranked = sorted(seconds, key=seconds.__getitem__, reverse=True)
    shares = ((name, seconds[name] / total) for name in ranked)
    return ", ".join(f"{percent(share)} {name}" for name, share in shares if share >= 0.05)


def headline(report: Report) -> str:
    split = main_split(report)
    named = list_shares({name: phase.seconds or 0 for name, phase in split.phases.items()})
    if report.origin == ATTACHED:
        return f"An estimate from stacks alone: {named}." if named else "No stack was sampled."
    if not split.iterations:
        return "The run ended before its first iteration did."
    subject = "An iteration"
    if report.job:
        subject = f"Over {'what was seen of ' * _is_partial(report)}the job, an iteration"
    return f"{subject} takes {duration(split.seconds / split.iterations)}: {named}."


def _is_partial(report: Report) -> bool:
    return report.rehearsal is not None and not report.rehearsal.reached_end


def extent(report: Report) -> str:
    """How much of a run the report stands on."""
    if report.origin == ATTACHED:
        samples = count(report.instruments.samples, "sample")
        return f"{samples} over {duration(report.window.seconds)}; iterations were not counted."
    iterations = count(report.iterations, "iteration")
    if report.job:
        length = f"{'At least ' * _is_partial(report)}{count(report.job.iterations, 'iteration')}"
        setup = f", after {duration(report.setup_seconds)} of setup" if report.setup_seconds else ""
        return f"{length}{setup}. The preview ran {report.iterations:,} of them."
    if report.origin == IMPORTED:
        return f"{iterations}, from an imported trace."
    if report.setup_seconds is None:
        return f"{iterations}."
    return f"{iterations}, after {duration(report.setup_seconds)} of setup."


def rates(report: Report) -> list[str]:
    """Throughput and efficiency, as far as they were measured."""
    found, throughput, efficiency = [], report.throughput, report.efficiency
    if throughput is not None:
        each = {"samples": throughput.samples_per_second, "tokens": throughput.tokens_per_second}
        counts = " and ".join(f"{figure(rate)} {name}" for name, rate in each.items() if rate)
        found.append(f"{'In the window it' if report.job else 'It'} trains on {counts} a second.")
    if efficiency is not None and efficiency.flops_per_second:
        text = f"Compute runs at {flops(efficiency.flops_per_second)}/s"
        if efficiency.share_of_peak is not None:
            threads = efficiency.peak_threads
            whose = "this machine's" if threads else "the card's"
            text += f": {percent(efficiency.share_of_peak)} of {whose} {efficiency.precision} peak"
            text += f" on {count(threads, 'thread')}" if threads else ""
        found.append(f"{text}.")
    return found


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def flops(value: float | None) -> str:
    if value is None:
        return ""
    for power, prefix in ((15, "P"), (12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if value >= 10**power:
            return f"{figure(value / 10**power)} {prefix}FLOP"
    return figure(value)


def offer_experiments(report: Report) -> tuple[str, str] | None:
    """A sentence that names them and the command that tries them, if no finding has a gain."""
    has_gain = any(each.speedup or each.seconds_per_start for each in report.findings)
    if has_gain or not report.experiments or report.origin != CAPTURED:
        return None
    also = ["--also", "all"] * any(each.alters_numbers for each in report.experiments)
    command = shlex.join(["trainprof", "tune", *also, "--", *report.environment.runnable])
    return "These may help, and only a trial can tell:", command


def group_proofs(report: Report) -> dict[str, list[int]]:
    """Each command that proves an edit, and the numbers of the findings whose edits it proves."""
    proofs: dict[str, list[int]] = {}
    for number, finding in enumerate(report.findings, 1):
        if finding.tune:
            proofs.setdefault(shlex.join(finding.tune), []).append(number)
    return proofs


def name_fixes(numbers: list[int]) -> str:
    *first, last = map(str, numbers)
    return f"fixes {', '.join(first)} and {last}" if first else f"fix {last}"


def new_command(report: Report, command: list[str] | None) -> str | None:
    """A fix's command, unless it is the run's own."""
    return shlex.join(command) if command and command != report.environment.runnable else None


def out_of_memory(report: Report) -> str | None:
    failure = report.memory.out_of_memory if report.memory else None
    return failure.message if failure else None


def outlook(report: Report) -> str | None:
    """What following the advice should give, or why there is none."""
    plan = report.plan
    if plan is not None and plan.findings:
        numbers = [n for n, each in enumerate(report.findings, 1) if each.id in plan.findings]
        if len(numbers) < 2:
            fixes = f"Fix {numbers[0]}" if numbers and len(report.findings) > 1 else "One fix"
        elif len(numbers) == len(report.findings):
            fixes = f"These {len(numbers)} fixes together"
        else:
            fixes = f"{name_fixes(numbers).capitalize()} together"
        gains = []
        if plan.speedup.value >= 1.005:
            gains.append(f"make it {factor(plan.speedup.value)}x faster ({span(plan.speedup)})")
        if plan.seconds_per_start:
            gains.append(f"save {duration(plan.seconds_per_start)} at each start")
        if gains:
            text = f"{fixes} should {' and '.join(gains)}."
            if plan.job_seconds is None:
                return text
            left = rough_duration(plan.job_seconds)
            return f"{text} With its setup, the job would then take about {left}."
    return report.verdict.summary if report.verdict else None


def describe_ratio(ratio: Ratio) -> str:
    return f"{factor(ratio.value)}x ({span(ratio)})"


def span(ratio: Ratio) -> str:
    return f"{factor(ratio.low)} to {factor(ratio.high)}"


def gain(finding: Finding) -> Gain:
    if finding.speedup is not None:
        return Gain(f"{factor(finding.speedup.value)}x", span(finding.speedup))
    if finding.seconds_per_start:
        return Gain(duration(finding.seconds_per_start), "at each start")
    if finding.saved_bytes:
        return Gain(size(finding.saved_bytes), "of memory")
    return Gain("", "gain not predicted")


def list_splits(report: Report) -> dict[str, Split]:
    """By title: the main split, and one to set beside it if that covers other iterations."""
    window = report.window
    if not window.iterations:
        return {"Estimate": window}
    named: dict[str, Split] = {f"Window {window.start}:{window.stop}": window}
    if report.job:
        return {"Job": report.job} | named
    title, whole = _choose_whole_split(report)
    return named if whole.iterations in (0, window.iterations) else named | {title: whole}


def list_phases(report: Report) -> list[str]:
    """Those worth a row: they took time, or it is news that they were not measured."""
    splits = list_splits(report).values()
    return [
        name
        for name, phase in report.window.phases.items()
        if phase.seconds is None or any(split.phases[name].seconds for split in splits)
    ]


def list_parts(phase: PhaseTime, whole_seconds: float) -> list[tuple[str, float]]:
    """Those worth a row, and then what is left of the phase."""
    least = _LEAST_PART_SHARE * whole_seconds
    named = [x for x in phase.parts.items() if x[0] not in ("", "wait") and x[1] >= least]
    rest = (phase.seconds or 0) - sum(seconds for _, seconds in named)
    return named + [("the rest", rest)] * (bool(named) and rest >= least / 5)


def _choose_whole_split(report: Report) -> tuple[str, Split]:
    """The record of a preview that did not rehearse is not the job's."""
    forecast = report.forecast
    if not report.is_preview:
        return "Whole run", report.whole_run
    if forecast is None:
        return "Whole run", report.window
    phases = {name: PhaseTime(x.seconds, x.share, None, {}) for name, x in forecast.phases.items()}
    return "Forecast", Split(forecast.epoch_iterations, forecast.epoch_seconds.value, phases)


def occurrences(report: Report) -> list[str]:
    """How often each occasional phase that matters happened, and what it cost each time."""
    sentences, whole = [], report.job or report.whole_run
    verb = "happens" if report.job else "happened"
    for name, each in report.occasions.items():
        share = whole.phases[name].share
        if each.each_seconds is None or not share or share < _LEAST_OCCASIONAL_SHARE:
            continue
        label, cost = _OCCASIONAL[name], duration(each.each_seconds)
        if report.is_preview and each.every is not None:
            sentences.append(f"{label} comes {every(each.every)}, at {cost} each time.")
            continue
        if each.times == 1:
            sentences.append(f"{label} {verb} once and {'takes' if report.job else 'took'} {cost}.")
            continue
        pace = f"in {(report.job or report).iterations:,} iterations"
        if each.every is not None:
            pace = every(each.every)
        sentences.append(f"{label} {verb} {each.times:,} times, {pace}, at {cost} each.")
    return sentences


def choose_lines(report: Report) -> list[tuple[str, str, Line]]:
    """The user's lines that are worth a row, each after its phase and its cost."""
    chosen, split = [], main_split(report)
    for phase in split.phases:
        for line in report.lines.get(phase, [])[:_LINES_PER_PHASE]:
            if line.seconds > _LEAST_LINE_SHARE * split.seconds:
                chosen.append((phase, percent(line.seconds / split.seconds), line))
    for line in report.lines.get("setup", [])[:_LINES_PER_PHASE]:
        if line.seconds > _LEAST_SETUP_SHARE * (report.setup_seconds or 0):
            chosen.append(("setup", duration(line.seconds), line))
    for line in report.lines.get("ending", [])[:_LINES_PER_PHASE]:
        if line.seconds > min(_LEAST_LINE_SHARE * split.seconds, _LONG_ENDING_SECONDS):
            chosen.append(("ending", duration(line.seconds), line))
    return chosen


def choose_callees(report: Report, phase: str, line: Line) -> list[Callee]:
    """A line such as `trainer.train()` says little without the functions beneath it."""
    seconds = main_split(report).seconds
    if phase in ("setup", "ending") or line.seconds < _LEAST_FRAMEWORK_SHARE * seconds:
        return []
    return [each for each in line.beneath if each.seconds > _LEAST_LINE_SHARE * seconds]


def choose_layers(report: Report) -> list[ModuleKind]:
    """The classes of layer that take enough of the loop to be worth a row."""
    compute = main_split(report).phases["compute"].share or 0
    kinds = (report.module_kinds or [])[:_MOST_LAYERS]
    return [kind for kind in kinds if kind.share * compute >= _LEAST_LAYER_SHARE]


def name_operator(name: str) -> str:
    """torch's internal names, in words."""
    name = name.removeprefix("autograd::engine::evaluate_function: ")
    return _OPERATOR_NAMES.get(name, name)


def shorten(where: str) -> str:
    """A long path gives way to its file's name."""
    return where if len(where) <= _LONGEST_PATH else where.replace("\\", "/").rpartition("/")[2]


def list_footprints(memory: Memory | None) -> dict[str, Footprint]:
    if memory is None:
        return {}
    named = {"process": memory.process, "workers": memory.workers, "device": memory.device}
    return {name: each for name, each in named.items() if each is not None}


def memory_use(memory: Memory | None) -> str | None:
    peaks = []
    for name, each in list_footprints(memory).items():
        text = f"{name} {size(each.peak_bytes)}"
        if name == "device" and each.limit_bytes:
            text += f" of {size(each.limit_bytes)}"
        growth = each.growth_bytes_per_iteration
        if growth and growth > _LEAST_GROWTH_SHARE * each.peak_bytes:
            text += f" (+{size(growth)} an iteration)"
        peaks.append(text)
    return f"Peak memory: {', '.join(peaks)}." if peaks else None


def rank_spread(ranks: list[Rank]) -> str | None:
    timed = [each for each in ranks if each.window.seconds and each.window.iterations]
    if len(timed) < 2:
        return None
    lengths = [each.window.seconds / each.window.iterations for each in timed]
    text = f"{len(ranks)} ranks take {duration(min(lengths))} to {duration(max(lengths))}"
    text += " an iteration."
    waits = {
        each.rank: each.communication_seconds / each.window.seconds
        for each in timed
        if each.communication_seconds is not None
    }
    if len(waits) > 1 and any(waits.values()):
        least, most = min(waits, key=waits.__getitem__), max(waits, key=waits.__getitem__)
        own = {
            x.rank: x.window.seconds / x.window.iterations * (1 - waits.get(x.rank, 0))
            for x in timed
        }
        slowest = max(own, key=own.__getitem__)
        text += (
            f" Rank {slowest} is the slowest, with {duration(own[slowest])} of work of its own."
            f" Communication takes from {percent(waits[least])} (rank {least}) "
            f"to {percent(waits[most])} (rank {most})."
        )
    return text
