"""What the terminal, the page and the brief say of a run, and which rows they show."""

import shlex
from typing import NamedTuple

from trainprof.profiler.analysis.schema import (
    Callee,
    Finding,
    Line,
    ModuleKind,
    PhaseTime,
    Report,
    Split,
)
from trainprof.profiler.store.records import ATTACHED, CAPTURED, IMPORTED
from trainprof.profiler.units import count, duration, every, factor, percent, size

from .phrases import (
    LEAST_SHOWN_SHARE,
    describe_bounds,
    describe_ratio,
    describe_shares,
    format_flops,
    format_number,
    rough_duration,
)

_OCCASIONAL = {
    "validation": "Validation",
    "plotting": "Plotting",
    "logging": "Logging",
    "checkpoint": "Checkpointing",
}
_LEAST_LINE_SHARE = 0.02  # of the loop
_LEAST_REST_SHARE = 0.001  # of the loop. It is low, so that the rows of a phase's parts add up.
_LEAST_SETUP_SHARE = 0.2  # of the setup
_LONG_ENDING_SECONDS = 5.0
_LINES_PER_PHASE = 2
_LEAST_FRAMEWORK_SHARE = 0.2  # of the loop, for the functions beneath a line to be shown
_LEAST_LAYER_SHARE = 0.05  # of the loop
_MOST_LAYERS = 3


class Gain(NamedTuple):
    figure: str  # empty where there is no sound prediction
    detail: str


def main_split(report: Report) -> Split:
    """The split that the headline, the lines and the flame graph describe."""
    return report.job or report.window


def describe_headline(report: Report) -> str:
    split = main_split(report)
    named = describe_shares({name: phase.seconds for name, phase in split.phases.items()})
    if report.origin == ATTACHED:
        return f"An estimate from stacks alone: {named}." if named else "No stack was sampled."
    if not split.iterations:
        return "The run ended before its first iteration did."
    subject = "An iteration"
    if report.job:
        subject = "Over the job, an iteration"
        if _is_partial(report):
            subject = "Over what was seen of the job, an iteration"
    return f"{subject} takes {duration(split.seconds / split.iterations)}: {named}."


def _is_partial(report: Report) -> bool:
    return report.rehearsal is not None and not report.rehearsal.reached_end


def describe_extent(report: Report) -> str:
    """How much of the run the report covers."""
    if report.origin == ATTACHED:
        samples = count(report.instruments.samples, "sample")
        return f"{samples} over {duration(report.window.seconds)}; iterations were not counted."
    iterations = count(report.iterations, "iteration")
    if report.job:
        length = count(report.job.iterations, "iteration")
        if _is_partial(report):
            length = f"At least {length}"
        setup = f", after {duration(report.setup_seconds)} of setup" if report.setup_seconds else ""
        return f"{length}{setup}. The preview ran {report.iterations:,} of them."
    if report.origin == IMPORTED:
        return f"{iterations}, from an imported trace."
    if report.setup_seconds is None:
        return f"{iterations}."
    return f"{iterations}, after {duration(report.setup_seconds)} of setup."


def describe_rates(report: Report) -> list[str]:
    """Throughput and efficiency, as far as they were measured."""
    found, throughput, efficiency = [], report.throughput, report.efficiency
    if throughput is not None:
        each = {"samples": throughput.samples_per_second, "tokens": throughput.tokens_per_second}
        counts = " and ".join(
            f"{format_number(rate)} {name}" for name, rate in each.items() if rate
        )
        found.append(f"{'In the window it' if report.job else 'It'} trains on {counts} a second.")
    if efficiency is not None and efficiency.flops_per_second:
        text = f"Compute runs at {format_flops(efficiency.flops_per_second)}/s"
        if efficiency.share_of_peak is not None:
            threads = efficiency.peak_threads
            whose = "this machine's" if threads else "the card's"
            text += f": {percent(efficiency.share_of_peak)} of {whose} {efficiency.precision} peak"
            text += f" on {count(threads, 'thread')}" if threads else ""
        found.append(f"{text}.")
    return found


def offer_experiments(report: Report) -> tuple[str, str] | None:
    """If no finding has a gain, a heading for the experiments and the command that tries them."""
    has_gain = any(each.speedup or each.seconds_per_start for each in report.findings)
    if has_gain or not report.experiments or report.origin != CAPTURED:
        return None
    also = ["--also", "all"] if any(each.alters_numbers for each in report.experiments) else []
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


def join_new_command(report: Report, command: list[str] | None) -> str | None:
    """A fix's command, unless it is the run's own."""
    return shlex.join(command) if command and command != report.environment.runnable else None


def describe_outlook(report: Report) -> str | None:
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
        if plan.speedup.value >= 1 + LEAST_SHOWN_SHARE:
            gains.append(
                f"make it {factor(plan.speedup.value)}x faster ({describe_bounds(plan.speedup)})"
            )
        if plan.seconds_per_start:
            gains.append(f"save {duration(plan.seconds_per_start)} at each start")
        if gains:
            text = f"{fixes} should {' and '.join(gains)}."
            if plan.job_seconds is None:
                return text
            left = rough_duration(plan.job_seconds)
            return f"{text} With its setup, the job would then take about {left}."
    return report.verdict.summary if report.verdict else None


def split_gain(finding: Finding) -> Gain:
    if finding.speedup is not None:
        return Gain(f"{factor(finding.speedup.value)}x", describe_bounds(finding.speedup))
    if finding.seconds_per_start:
        return Gain(duration(finding.seconds_per_start), "at each start")
    if finding.saved_bytes:
        return Gain(size(finding.saved_bytes), "of memory")
    return Gain("", "gain not predicted")


def describe_gain(finding: Finding) -> str:
    """As in `1.60x (1.40 to 1.70)` or `4.00 s at each start`. Empty if there is no prediction."""
    if finding.speedup is not None:
        return describe_ratio(finding.speedup)
    gain = split_gain(finding)
    return " ".join(gain) if gain.figure else ""


def describe_action(finding: Finding) -> str:
    where = f" ({finding.where})" if finding.where else ""
    return f"{finding.action or finding.title}{where}"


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
    """The phases that get a row: those that took time, and those that were not measured."""
    splits = list_splits(report).values()
    return [
        name
        for name, phase in report.window.phases.items()
        if phase.seconds is None or any(split.phases[name].seconds for split in splits)
    ]


def list_named_parts(phase: PhaseTime) -> list[tuple[str, float]]:
    return [(part, seconds) for part, seconds in phase.parts.items() if part not in ("", "wait")]


def list_parts(phase: PhaseTime, whole_seconds: float) -> list[tuple[str, float]]:
    """The parts of a phase that get a row, and then what is left of it."""
    least = LEAST_SHOWN_SHARE * whole_seconds
    named = [(part, seconds) for part, seconds in list_named_parts(phase) if seconds >= least]
    rest = (phase.seconds or 0) - sum(seconds for _, seconds in named)
    if named and rest >= _LEAST_REST_SHARE * whole_seconds:
        named.append(("the rest", rest))
    return named


def _choose_whole_split(report: Report) -> tuple[str, Split]:
    """A preview that did not rehearse has only its forecast to stand for the whole job."""
    forecast = report.forecast
    if not report.is_preview:
        return "Whole run", report.whole_run
    if forecast is None:
        return "Whole run", report.window
    phases = {name: PhaseTime(x.seconds, x.share, None, {}) for name, x in forecast.phases.items()}
    return "Forecast", Split(forecast.epoch_iterations, forecast.epoch_seconds.value, phases)


def describe_occasional_phases(report: Report) -> list[str]:
    """How often each occasional phase that matters happened, and what it cost each time."""
    sentences, whole = [], report.job or report.whole_run
    verb = "happens" if report.job else "happened"
    for name, each in report.occasions.items():
        share = whole.phases[name].share
        if each.each_seconds is None or not share or share < LEAST_SHOWN_SHARE:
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
