"""A comparison in words, which every format shares, and in the terminal."""

from typing import IO

from rich.text import Text

from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.units import (
    NOT_MEASURED,
    count,
    duration,
    every,
    milliseconds,
    percent,
    size,
    strip_controls,
)
from trainprof.profiler.verdict.comparison.comparison_result import (
    Comparison,
    Interval,
    PhaseChange,
    TimeChange,
)

from .console import PlainConsole
from .phrases import LEAST_SHOWN_MS, describe_ratio, format_flops
from .sentences import describe_action, describe_gain

INDENT = "  "  # of a part under its phase

_MOST_CHANGES = 5
_LEAST_PART_SHARE = 0.01  # of an iteration, for a part of compute to get a row
_VERDICT_STYLES = {"faster": "green", "slower": "red"}

Rows = list[tuple[str, ...]]


def describe_headline(comparison: Comparison) -> str:
    speedup, before, after = comparison.speedup, comparison.before, comparison.after
    if comparison.unit == "sample":
        change = f"{before.samples_per_second:,.1f} to {after.samples_per_second:,.1f}"
        change += " samples a second"
    else:
        change = " to ".join(duration(side.iteration_ms / 1e3) for side in (before, after))
        change += " an iteration"
    opening = {
        "faster": "Faster",
        "slower": f"Slower by {comparison.slowdown_percent:.0f}%",
        "same": "The same",
        "inconclusive": "Inconclusive",
    }[comparison.verdict]
    moved = comparison.judged_on
    basis = f"by the share of {' and '.join(moved)}" if moved else f"from {change}"
    return f"{opening}: {describe_ratio(speedup)}, {basis}."


def explain_cause(comparison: Comparison) -> str | None:
    if comparison.verdict == "inconclusive":
        return "These runs cannot tell the change from noise."
    if comparison.cause is None:
        return None
    phase = comparison.phases[comparison.cause]
    change = "saving" if comparison.verdict == "faster" else "loss"
    before, after = (duration((ms or 0) / 1e3) for ms in (phase.before_ms, phase.after_scaled_ms))
    scaled = " for the same number of samples" if comparison.unit == "sample" else ""
    parts = [n for n, p in comparison.compute_parts.items() if p.verdict == comparison.verdict]
    where = f" ({', '.join(parts)})" if parts and comparison.cause == "compute" else ""
    return f"The largest {change} is in {comparison.cause}{where}: {before} to {after}{scaled}."


def describe_rates(comparison: Comparison) -> str:
    """Throughput and efficiency, as far as both sides have them."""
    sides = (comparison.before, comparison.after)
    rates = {
        "samples a second": [_rate(side.samples_per_second) for side in sides],
        "tokens a second": [_rate(side.tokens_per_second) for side in sides],
        "of the peak in compute": [percent(side.share_of_peak) or NOT_MEASURED for side in sides],
    }
    known = [f"{' to '.join(x)} {unit}" for unit, x in rates.items() if NOT_MEASURED not in x]
    return f"From {'; '.join(known)}." if known else ""


def describe_runs(comparison: Comparison) -> str:
    sides = [
        f"{strip_controls(side.name)} ({count(side.runs, 'run')})"
        for side in (comparison.before, comparison.after)
    ]
    pairs = f" from {count(comparison.pairs, 'pair')}" if comparison.pairs else ""
    return f"{sides[0]} against {sides[1]}, with a 95% interval{pairs}."


def describe_prediction(comparison: Comparison) -> str | None:
    if (prediction := comparison.prediction) is None:
        return None
    if prediction.held:
        outcome = "The ranges overlap."
    elif prediction.measured.value > prediction.predicted.value:
        outcome = "That is more than was predicted."
    else:
        outcome = "That is less than was predicted."
    return (
        f"Predicted for {', '.join(prediction.findings)}: {describe_ratio(prediction.predicted)}. "
        f"Measured: {describe_ratio(prediction.measured)}. {outcome}"
    )


def describe_phase_verdict(phase: PhaseChange) -> str:
    words: list[str] = [phase.verdict or "no verdict"] if phase.counted else ["left out"]
    before, after = (round(each or 0) for each in (phase.before_every, phase.after_every))
    if before and after and before != after and phase.verdict != "same":
        words.append(f"{every(after)}, was {before}")
    return "; ".join(words)


def describe_gate(comparison: Comparison, limit: float) -> str:
    slowdown = comparison.slowdown_percent
    if comparison.is_slower_by(limit):
        return f"Failed: {slowdown:.1f}% slower, and the limit is {limit:g}%."
    if comparison.verdict == "inconclusive" and (1 / comparison.speedup.low - 1) * 100 > limit:
        return f"Passed, but a slowdown of over {limit:g}% is not ruled out. More runs would tell."
    return f"Passed: not shown to be more than {limit:g}% slower."


def list_phase_rows(comparison: Comparison) -> Rows:
    """The heading, a row for each phase that took any time, and the total."""
    is_scaled = comparison.unit == "sample"
    after = "After, for the same samples" if is_scaled else "After"
    rows: Rows = [("ms/iteration", "Before", after, "Change", "Interval", "")]
    for name, phase in comparison.phases.items():
        if not phase.before_ms and not phase.after_ms:
            continue
        times = _ms(phase.before_ms), _ms(phase.after_scaled_ms)
        change = _describe_change(phase.change_ms)
        rows.append((name, *times, *change, describe_phase_verdict(phase)))
        if name == "compute":
            rows += [(INDENT + part, *cells) for part, *cells in list_part_rows(comparison)]
    before_ms = comparison.before.iteration_ms
    after_ms = sum(p.after_scaled_ms or 0 for p in comparison.phases.values() if p.counted)
    total = (_ms(before_ms), _ms(after_ms), _signed(after_ms - before_ms))
    return [*rows, ("total", *total, "", comparison.verdict)]


def list_part_rows(comparison: Comparison) -> Rows:
    """Forward, backward and the other parts of compute, in the columns of the phases."""
    least_ms = _LEAST_PART_SHARE * comparison.before.iteration_ms
    return [
        (
            name,
            _ms(part.before_ms),
            _ms(part.after_ms),
            *_describe_change(part.change_ms),
            part.verdict or "no verdict",
        )
        for name, part in comparison.compute_parts.items()
        if max(part.before_ms or 0, part.after_ms or 0) >= least_ms
    ]


def _describe_change(change: Interval | None) -> tuple[str, str]:
    if change is None:
        return "", ""
    return _signed(change.value), f"{_signed(change.low)} to {_signed(change.high)}"


def list_resource_rows(comparison: Comparison) -> Rows:
    """The heading, and a row for each figure that was measured on some side."""
    sides = (comparison.before, comparison.after)
    rows: Rows = [
        ("samples a second", *(_rate(side.samples_per_second) for side in sides)),
        ("tokens a second, without padding", *(_rate(side.tokens_per_second) for side in sides)),
        ("arithmetic an iteration", *(_flops(side.flops_per_iteration) for side in sides)),
        ("rate of compute", *(_flops(side.flops_per_second, "/s") for side in sides)),
        ("share of the peak", *(percent(side.share_of_peak) or NOT_MEASURED for side in sides)),
        ("device busy, ms/iteration", *(_ms(side.device_busy_ms) for side in sides)),
        ("setup", *(duration(side.setup_seconds) for side in sides)),
        ("peak memory", *(size(side.peak_memory_bytes) for side in sides)),
        ("peak device memory", *(size(side.peak_device_bytes) for side in sides)),
    ]
    return [("", "Before", "After"), *(row for row in rows if set(row[1:]) != {NOT_MEASURED})]


def list_change_tables(comparison: Comparison, most: int | None = None) -> list[Rows]:
    clock = "device" if comparison.operator_clock == "device" else "self"
    tables = (
        ("Functions that moved most (self ms)", comparison.functions),
        ("Layers that moved most (self ms)", comparison.layers),
        (f"Operators that moved most ({clock} ms)", comparison.operators),
    )
    return [
        [(title, "Before", "After", "Change", "Phase"), *map(_change_row, changes[:most])]
        for title, changes in tables
        if changes
    ]


def list_difference_rows(comparison: Comparison) -> Rows:
    rows = [(each.name, each.before, each.after) for each in comparison.differences]
    return [("What differs", "Before", "After"), *rows]


def list_finding_groups(comparison: Comparison) -> list[tuple[str, list[Finding]]]:
    findings = comparison.findings
    groups = {"Resolved": findings.resolved, "Remaining": findings.remaining, "New": findings.new}
    return [(label, group) for label, group in groups.items() if group]


def _change_row(moved: TimeChange) -> tuple[str, ...]:
    name = f"{moved.name} ({moved.where})" if moved.where else moved.name
    change = _signed(moved.after_ms - moved.before_ms)
    return name, _ms(moved.before_ms), _ms(moved.after_ms), change, moved.phase or ""


def _ms(value: float | None) -> str:
    return NOT_MEASURED if value is None else milliseconds(value / 1e3)


def _signed(value: float) -> str:
    if abs(value) < LEAST_SHOWN_MS:
        return "0"
    return ("+" if value > 0 else "-") + _ms(abs(value))


def _rate(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:,.1f}"


def _flops(value: float | None, per: str = "") -> str:
    return NOT_MEASURED if value is None else format_flops(value) + per


def print_comparison(comparison: Comparison, stream: IO[str]) -> None:
    console = PlainConsole(stream)
    style = f"bold {_VERDICT_STYLES.get(comparison.verdict, '')}"
    console.print_line(describe_headline(comparison), style)
    for sentence in (explain_cause(comparison), describe_prediction(comparison)):
        if sentence:
            console.print_line(sentence)
    console.print_line(describe_runs(comparison), "dim")
    _print_table(console, list_phase_rows(comparison), figures=4)
    _print_table(console, list_resource_rows(comparison), figures=2)
    for rows in list_change_tables(comparison, _MOST_CHANGES):
        _print_table(console, rows, figures=3)
    console.print_table(list_difference_rows(comparison))
    findings = [
        ("" if row else label.lower(), finding.title, describe_gain(finding))
        for label, group in list_finding_groups(comparison)
        for row, finding in enumerate(group)
    ]
    console.print_table([("Findings", "", "Predicted"), *findings])
    if comparison.next_steps:
        console.print_heading("Try next")
    for number, finding in enumerate(comparison.next_steps, 1):
        console.print_line(f"{number}. {describe_action(finding)}")
    console.print_warnings(comparison.warnings)


def _print_table(console: PlainConsole, rows: Rows, figures: int) -> None:
    """The `figures` columns after the first are numbers."""
    styled = [
        [Text(cell, _VERDICT_STYLES.get(cell.partition(";")[0], "")) for cell in row]
        for row in rows
    ]
    console.print_table(styled, numbers=range(1, figures + 1))
