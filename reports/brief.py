"""A run in under 600 words of Markdown, for a coding agent or a reader in a hurry."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.compute.ledger import ComputeCost
from trainprof.profiler.analysis.samples.lines import Frame, hottest_lines
from trainprof.profiler.analysis.schema import Callee, Finding, Report
from trainprof.profiler.fixes.common.case import Case
from trainprof.profiler.store.records import CAPTURED
from trainprof.profiler.units import count, factor, percent, strip_controls

from . import device_text, memory_text, sentences
from .forecast_text import describe_failure, describe_forecast
from .markdown import code_block, code_span

_WORD_LIMIT = 600

_MOST_LINES = 6
_LEAST_SHARE = 0.03  # of the loop
_LEAST_WAIT_SHARE = 0.1  # of the loop, for the workers' lines to matter
_LEAST_OPERATOR_SHARE = 0.1  # of its line
_LINES_BEFORE, _LINES_AFTER = 3, 2
_MOST_FIX_LINES = 8
_MOST_COMMAND_WORDS = 60
_MOST_PROSE_CHARACTERS = 400
_MOST_CODE_CHARACTERS = 140
# A code span, or else a character that Markdown would act on.
_MARKUP = re.compile(r"`[^`]+`(?!`)|(?P<mark>[\\`*<\[&~]|(?<![^\W_])_)")

_HOT, _FINDINGS, _UNSEEN, _NEXT = "Hot lines", "Findings", "Not seen, and warnings", "Next"


class _Item(NamedTuple):
    section: str
    drop_order: float  # If the brief is too long, the item with the highest is dropped first.
    text: str


@dataclass
class _HotLine:
    frame: Frame
    seconds: float = 0.0
    phases: list[str] = field(default_factory=list)
    beneath: list[Callee] = field(default_factory=list)


def render(analysis: Analysis) -> str:
    case, report = Case(analysis), analysis.report
    lines = _list_hot_lines(analysis)
    items = [
        *_summarise(report),
        *_show_lines(case, lines),
        *_name_other_lines(analysis),
        *(item for each in enumerate(report.findings, 1) for item in _show_finding(*each)),
        *_list_gaps(case, lines),
        _Item(_NEXT, 0, _describe_next(report)),
    ]
    text = _join(items)
    while len(text.split()) >= _WORD_LIMIT:
        items.pop(max(range(len(items)), key=lambda n: (items[n].drop_order, n)))
        text = _join(items) + "\nSome was left out for length. `trainprof report` has more.\n"
    return text


def _join(items: list[_Item]) -> str:
    blocks, section = ["# Training profile"], ""
    for item in items:
        if item.section != section:
            section = item.section
            blocks.append(f"## {section}")
        blocks.append(item.text)
    return "\n\n".join(blocks) + "\n"


def _summarise(report: Report) -> Iterator[_Item]:
    for failure in filter(
        None, (*describe_failure(report), memory_text.describe_out_of_memory(report))
    ):
        yield _Item("", 0.5, f"**Failure:** {_prose(failure)}")
    total = [each for each in describe_forecast(report) if each.startswith("The whole job")]
    yield _Item(
        "",
        0,
        _prose(sentences.describe_headline(report), sentences.describe_extent(report), *total),
    )
    outlook = sentences.describe_outlook(report)
    facts = (
        outlook,
        *device_text.describe_device(report.device),
        *sentences.describe_occasional_phases(report),
    )
    if any(facts):
        yield _Item("", 4, _prose(*facts))


def _list_hot_lines(analysis: Analysis) -> list[_HotLine]:
    """In compute the trace is preferred, since it charges backward to the forward lines."""
    report, code = analysis.report, analysis.measured.code
    split, traced = sentences.main_split(report), _choose_traced(analysis)
    stacks = (stack for each in analysis.sampled.loop for stack in (each.stack, each.call))
    frames = {code.where(x): x for x in (*filter(None, map(code.user_frame, stacks)), *traced)}
    found: dict[str, _HotLine] = {}

    def add(where: str, phase: str, seconds: float) -> _HotLine:
        line = found.setdefault(where, _HotLine(frames[where]))
        line.seconds += seconds
        if phase not in line.phases:
            line.phases.append(phase)
        return line

    traced_places, traced_seconds = set(map(code.where, traced)), split.phases["compute"].seconds
    for phase in split.phases:
        for each in report.lines.get(phase, []):
            if phase != "compute" or each.where not in traced_places:
                line = add(each.where, phase, each.seconds)
                line.beneath += sentences.choose_callees(report, phase, each)
                if phase == "compute" and traced_seconds:
                    traced_seconds -= each.seconds
    for frame, usage in traced.items():
        add(code.where(frame), "compute", usage.share * (traced_seconds or 0))
    hot = [each for each in found.values() if each.seconds > _LEAST_SHARE * split.seconds > 0]
    return sorted(hot, key=lambda each: -each.seconds)[:_MOST_LINES]


def _choose_traced(analysis: Analysis) -> dict[Frame, ComputeCost]:
    """On a GPU the trace times kernels, which say little if the device mostly waits."""
    device = analysis.report.device
    is_idle = device is not None and (device.idle_seconds or 0) > (device.busy_seconds or 0)
    return {} if is_idle else analysis.compute.lines


def _show_lines(case: Case, lines: list[_HotLine]) -> Iterator[_Item]:
    whole, shown = sentences.main_split(case.report).seconds, set[tuple[str, int]]()
    for place, line in enumerate(lines):
        path, hot_number, function = line.frame
        share = line.seconds / whole
        name = f"{_code(case.measured.code.where(line.frame))} in {_code(function)}"
        text = (
            f"### {name}: {percent(share)} of the loop\n\n"
            f"Phase: {', '.join(line.phases)}. If it took no time: "
            f"{_describe_most_gain(share)}. {_describe_work(case, line)}"
        ).rstrip()
        group = [each for each in lines if (each.frame[0], each.frame[2]) == (path, function)]
        if len(group) > 1 and line is group[0] and function != "<module>":
            together = sum(each.seconds for each in group) / whole
            text += f" This function's {len(group)} hot lines take {percent(together)} together"
            text += f" ({_describe_most_gain(together)} without them)."
        if (path, hot_number) not in shown and (context := _read_context(case, line.frame)):
            shown |= {(path, number) for number in context}
            text += f"\n\n{_number_lines(context, hot_number)}"
        yield _Item(_HOT, 1 + 1.5 * place, text)


def _describe_most_gain(share: float) -> str:
    return f"{factor(1 / (1 - share))}x" if share < 0.99 else "over 100x"


def _describe_work(case: Case, line: _HotLine) -> str:
    parts = []
    if usage := case.analysis.compute.of_line(line.frame):
        if calls := round(usage.calls):
            parts.append(f"Runs {count(calls, 'time') if calls > 1 else 'once'} an iteration.")
        operators = [
            _code(each.name.removeprefix("aten::"))
            + f" {percent(share)}, {count(max(1, round(each.calls)), 'call')}"
            + (f", slowest on {_code(each.shapes)}" if each.shapes else "")
            for each in usage.operators
            if usage.seconds and (share := each.seconds / usage.seconds) > _LEAST_OPERATOR_SHARE
        ]
        if operators:
            parts.append(f"Operators, with backward: {'; '.join(operators)}.")
    if line.beneath:
        parts.append(f"Mostly in {', '.join(_code(x.function) for x in line.beneath[:3])}.")
    samples = [x for x in case.analysis.sampled.loop if case.user_frame(x.stack) == line.frame]
    heaviest = max(samples, key=lambda each: each.seconds, default=None)
    if heaviest and (callers := case.describe_callers(heaviest.stack)):
        parts.append(f"Reached from {_code(callers)}.")
    return " ".join(parts)


def _read_context(case: Case, frame: Frame) -> dict[int, str]:
    """The line and its neighbours by number, as far as its function's ends."""
    path, number, _ = frame
    lines = case.measured.code.sources.get(path, [])
    first, last = number - _LINES_BEFORE, number + _LINES_AFTER
    if file := case.project.open(path):
        lines = [each.decode("utf-8-sig") for each in file.lines]
        if statement := file.statement_at(number):
            scope = file.scope_of(statement)
            first = max(first, getattr(scope, "lineno", first))
            last = min(last, getattr(scope, "end_lineno", last))
    numbers = range(max(1, first), min(last, len(lines)) + 1)
    return {n: lines[n - 1].rstrip() for n in numbers if lines[n - 1].strip()}


def _number_lines(context: dict[int, str], hot: int) -> str:
    texts = textwrap.dedent("\n".join(strip_controls(x.expandtabs(4)) for x in context.values()))
    width = len(str(max(context))) + 1
    lines = []
    for number, text in zip(context, texts.split("\n"), strict=True):
        label = f">{number}" if number == hot else str(number)
        lines.append(f"{label:>{width}}  {_clip(text, _MOST_CODE_CHARACTERS)}")
    return code_block(lines)


def _name_other_lines(analysis: Analysis) -> Iterator[_Item]:
    """The hot lines of the loader's workers, the setup and the ending."""
    report = analysis.report
    if (sentences.main_split(report).phases["data"].share or 0) >= _LEAST_WAIT_SHARE:
        samples = [x for each in analysis.sampled.workers.values() for x in each]
        whole = sum(each.seconds for each in samples if each.phase == "data")
        for line in hottest_lines(samples, analysis.measured.code).get("data", [])[:2]:
            cost = f"{percent(line.seconds / whole)} of the loader workers' time"
            yield _Item(_HOT, 3, _name_line(line.where, line.source, cost))
    for phase, cost, line in sentences.choose_lines(report):
        if phase in ("setup", "ending") and not re.match(r"(import|from) ", line.source or ""):
            yield _Item(_HOT, 6, _name_line(line.where, line.source, f"{cost} of the {phase}"))


def _name_line(where: str, source: str | None, cost: str) -> str:
    return f"{_code(where)} takes {cost}" + (f": {_code(source)}" if source else ".")


def _show_finding(number: int, finding: Finding) -> Iterator[_Item]:
    gain = sentences.split_gain(finding)
    parts = [
        f"At {_code(finding.where)}." if finding.where else "",
        _prose(finding.action),
        f"Predicted gain: {gain.figure} ({gain.detail})." if gain.figure else "Gain not predicted.",
        f"Trade-off: {_prose(finding.trade_off)}" if finding.trade_off else "",
    ]
    heading = f"### {number}. {_prose(finding.title)}"
    yield _Item(_FINDINGS, number, f"{heading}\n\n{' '.join(filter(None, parts))}")
    is_shown_above = finding.id == "hot-line"
    evidence = f"Why: {_prose(finding.evidence)}"
    yield _Item(_FINDINGS, number + (10 if is_shown_above else 4), evidence)
    fix = finding.fix.expandtabs(4).splitlines()
    if 0 < len(fix) <= _MOST_FIX_LINES and not is_shown_above:  # Half a fix is worse than none.
        yield _Item(_FINDINGS, number + 5, code_block(fix))


def _list_gaps(case: Case, lines: list[_HotLine]) -> Iterator[_Item]:
    report, gaps = case.report, []
    unseen = report.rehearsal.not_seen if report.rehearsal else []
    if unseen := unseen or (report.forecast.not_reached if report.forecast else []):
        gaps.append(f"Not seen: {'; '.join(unseen)}.")
    phases = sentences.main_split(report).phases
    if missing := [name for name, phase in phases.items() if phase.seconds is None]:
        gaps.append(f"Phases not measured: {', '.join(missing)}.")
    if not lines:
        is_sampled = any(report.lines.get(name) for name in phases)
        gaps.append(
            f"No line of yours takes {percent(_LEAST_SHARE)} of the loop."
            if is_sampled
            else "The time of your own lines was not measured."
        )
    elif not case.analysis.compute.lines:
        gaps.append("Shapes and call counts were not measured.")
    if lines and case.is_on_device and not _choose_traced(case.analysis):
        gaps.append("The lines' times are the host's, so a line may only be waiting for the GPU.")
    for path in dict.fromkeys(each.frame[0] for each in lines):
        file, name = case.project.open(path), case.measured.code.shorten(path)
        if not case.measured.code.sources.get(path):
            gaps.append(f"The source of {name} was not stored.")
        elif not (file and file.is_real):
            gaps.append(f"{name} is not here as it ran, so the stored copy is shown.")
    for number, text in enumerate([*gaps, *(each.message for each in report.warnings)]):
        yield _Item(_UNSEEN, 0.9 + number, f"- {_prose(text)}")


def _describe_next(report: Report) -> str:
    command = shlex.join(report.environment.runnable) if report.origin == CAPTURED else ""
    if len(command.split()) > _MOST_COMMAND_WORDS or strip_controls(command) != command:
        command = ""
    sentence = "Make one edit, then check that it is faster and trains the same:"
    return f"{sentence}\n\n{code_block(['trainprof try -- ' + (command or 'COMMAND')])}"


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _prose(*texts: str | None) -> str:
    """Join the texts, and escape all Markdown in them but their code spans."""
    text = _clip(strip_controls(" ".join(filter(None, texts))).strip(), _MOST_PROSE_CHARACTERS)
    return _MARKUP.sub(lambda match: f"\\{match[0]}" if match["mark"] else match[0], text)


def _code(text: str) -> str:
    return code_span(_clip(text, _MOST_CODE_CHARACTERS))
