"""How figures and foreign text are written in every report, finding and notice."""

import re

NOT_MEASURED = "not measured"

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    if seconds < 1:
        return f"{milliseconds(seconds)} ms"
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 10 else 1}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    if 0 < value < 0.005:
        return "<0.01"
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 1 else 2}f}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def size(count_bytes: float | None) -> str:
    if count_bytes is None:
        return NOT_MEASURED
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(count_bytes) >= 2**power:
            value = count_bytes / 2**power
            return f"{value:,.{0 if abs(value) >= 100 else 1}f} {unit}"
    return f"{count_bytes:.0f} B"


def factor(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def strip_controls(text: str) -> str:
    """Text from a run, without the control characters that a terminal would act on."""
    return _CONTROLS.sub(" ", text)


def every(iterations: int) -> str:
    return "every iteration" if iterations == 1 else f"every {iterations:,} iterations"
