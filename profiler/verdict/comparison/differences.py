"""What differs between the two sides, apart from their time."""

import math
import re
import shlex
from collections.abc import Callable
from itertools import pairwise
from operator import attrgetter
from statistics import fmean

from ...inside.hiding.known import MASK
from ...inside.probes.process import FIRST_VARIABLES, is_watched
from ...store.records import Launch
from .comparison_result import Difference
from .runs import RunFigures

# A change in one of these may be the cause of a speed-up that the user takes for their own.
HARDWARE = ("processor", "cores", "machine memory", "device")
# A change in one of these means that the two runs do not train the same thing.
WORK = ("transforms", "input size", "tokens a sample", "training samples", "validation samples")

_DECIMAL = re.compile(r"\d+\.\d+")
_TAG_DIGITS = 6
_DECIMALS_ALIKE_WITHIN = 0.05
_TOKENS_ALIKE_WITHIN = 0.15  # Another order of the texts puts other ones into the window.


def list_differences(before: list[RunFigures], after: list[RunFigures]) -> list[Difference]:
    """Only what both sides recorded is compared."""
    differences = _compare_commands(before, after)
    tokens = [_count_tokens(side) for side in (before, after)]
    for name, read in _SETTINGS.items():
        values = [_describe(read, side) for side in (before, after)]
        if all(values) and values[0] != values[1]:
            # The work in a batch of texts is its real tokens, however far they are padded.
            is_padded = name == "input size" and all(tokens)
            differences.append(Difference("padded size" if is_padded else name, *values))
    if all(tokens) and not math.isclose(tokens[0], tokens[1], rel_tol=_TOKENS_ALIKE_WITHIN):
        differences.append(Difference("tokens a sample", *(f"{each:,.1f}" for each in tokens)))
    if transforms := _compare_transforms(before[-1], after[-1]):
        differences.append(transforms)
    return differences + _compare_variables(before, after)


def find_mixed(side: list[RunFigures]) -> list[str]:
    """The settings in which the runs of one side differ from each other."""
    names = [name for name in ("batch size", *HARDWARE, *WORK) if name in _SETTINGS]
    if _count_tokens(side):
        names.remove("input size")
    mixed = [name for name in names if len(_list_values(_SETTINGS[name], side)) > 1]
    commands = _list_values(_make_command_formatter(side), side)
    return ["command", *mixed] if len(commands) > 1 else mixed


def _compare_commands(before: list[RunFigures], after: list[RunFigures]) -> list[Difference]:
    format_command = _make_command_formatter([*before, *after])
    values = [_describe(format_command, side) for side in (before, after)]
    differences = [Difference("command", *values)] if all(values) and values[0] != values[1] else []
    launches = [_get_launch(side[-1]) for side in (before, after)]
    if all(each.hidden for each in launches) and launches[0].key != launches[1].key:
        unknown = (f"not comparable (key {each.key[:_TAG_DIGITS]})" for each in launches)
        differences.append(Difference("hidden arguments", *unknown))
    return differences


def _make_command_formatter(runs: list[RunFigures]) -> Callable[[RunFigures], str]:
    """If the runs share a key, a hidden word that differs among them gets its tag."""
    launches = [_get_launch(run) for run in runs]
    pairs = [(x.tags, _get_command(run)) for x, run in zip(launches, runs, strict=True)]
    if len({each.key for each in launches}) > 1 or any(len(a) != len(b) for a, b in pairs):
        return lambda run: shlex.join(_get_command(run))
    # A path that the first run made is hidden in that run alone.
    words = {tag: word for pair in pairs for tag, word in zip(*pair, strict=True)}
    places = [set(pairwise(["", *each.tags])) for each in launches]

    def format_command(run: RunFigures) -> str:
        shown = []
        for previous, tag in pairwise(["", *_get_launch(run).tags]):
            word = shlex.quote(words[tag])
            differs = MASK in word and not all((previous, tag) in each for each in places)
            shown.append(f"{word}#{tag[:_TAG_DIGITS]}" if differs else word)
        return " ".join(shown)

    return format_command


def _get_command(run: RunFigures) -> list[str]:
    return run.analysis.report.environment.command


def _get_launch(run: RunFigures) -> Launch:
    return run.analysis.measured.process.launch


def _count_tokens(side: list[RunFigures]) -> float:
    """The mean tokens in a sample, or 0 if some run has no count."""
    counts = [run.tokens_per_sample or 0 for run in side]
    return fmean(counts) if all(counts) else 0


def _compare_variables(before: list[RunFigures], after: list[RunFigures]) -> list[Difference]:
    environments = [run.analysis.report.environment for run in (*before, *after)]
    if not all(each.python for each in environments):
        return []
    differences = []
    for name in sorted({name for each in environments for name in each.variables}):
        values = [sorted({_read_variable(run, name) for run in side}) for side in (before, after)]
        if values[0] != values[1]:
            differences.append(Difference(name, *map(" or ".join, values)))
    return differences


def _read_variable(run: RunFigures, name: str) -> str:
    process = run.analysis.measured.process
    watched = process.facts.get("watched_variables", FIRST_VARIABLES)
    missing = "not set" if is_watched(name, watched) else "not recorded"
    return process.about.variables.get(name, missing)


def _describe(read: Callable[[RunFigures], object], side: list[RunFigures]) -> str:
    return " or ".join(_list_values(read, side))


def _list_values(read: Callable[[RunFigures], object], side: list[RunFigures]) -> list[str]:
    return list(dict.fromkeys(str(value) for run in side if (value := read(run)) not in (None, "")))


def _machine_memory(run: RunFigures) -> str | None:
    size = run.analysis.report.environment.machine.memory_bytes
    return f"{size / 2**30:.0f} GiB" if size else None


def _device(run: RunFigures) -> str | None:
    report = run.analysis.report
    return (report.device and report.device.name) or ", ".join(report.environment.devices)


def _compare_transforms(before: RunFigures, after: RunFigures) -> Difference | None:
    """The transforms that only one side has, or all of them if they changed places."""
    first, second = (run.workload.facts.get("transforms") for run in (before, after))
    if first is None or second is None:
        return None
    if len(first) == len(second) and all(map(_are_alike, first, second)):
        return None
    own = [
        [each for each in side if not any(_are_alike(each, other) for other in others)]
        for side, others in ((first, second), (second, first))
    ]
    shown = own if any(own) else (first, second)
    return Difference("transforms", *(", ".join(side) or "not there" for side in shown))


def _are_alike(first: str, second: str) -> bool:
    """Statistics that are taken from the data move a little when it is resized or encoded again."""
    pairs = zip(_DECIMAL.findall(first), _DECIMAL.findall(second), strict=False)
    return _DECIMAL.sub("", first) == _DECIMAL.sub("", second) and all(
        math.isclose(float(a), float(b), rel_tol=_DECIMALS_ALIKE_WITHIN) for a, b in pairs
    )


def _input_size(run: RunFigures) -> str:
    return " x ".join(map(str, (run.workload.input_shape or [])[1:]))


def _of_loader(name: str) -> Callable[[RunFigures], object]:
    return lambda run: getattr(run.workload.loader, name, None)


def _window(run: RunFigures) -> str:
    """The window that was asked for, even if a preview let it grow."""
    start, stop = run.analysis.measured.bounds
    return f"{start}:{min(stop, _get_launch(run).window_stop or stop)}"


_ENVIRONMENT = "analysis.report.environment"
_SETTINGS: dict[str, Callable[[RunFigures], object]] = {
    "window": _window,
    "host": attrgetter(f"{_ENVIRONMENT}.machine.host"),
    "system": attrgetter(f"{_ENVIRONMENT}.machine.system"),
    "processor": attrgetter(f"{_ENVIRONMENT}.machine.processor"),
    "cores": attrgetter(f"{_ENVIRONMENT}.machine.cores"),
    "machine memory": _machine_memory,
    "device": _device,
    "Python": attrgetter(f"{_ENVIRONMENT}.python"),
    "torch": attrgetter(f"{_ENVIRONMENT}.torch"),
    "trainprof": lambda run: _get_launch(run).version,
    "torch threads": attrgetter(f"{_ENVIRONMENT}.torch_threads"),
    "ranks": lambda run: run.workload.ranks,
    "batch size": lambda run: run.workload.batch_size,
    "batches per iteration": lambda run: run.workload.batch_size and round(run.workload.batches),
    "loader workers": _of_loader("workers"),
    "persistent workers": _of_loader("persistent_workers"),
    "pinned memory": _of_loader("pin_memory"),
    "data folder": lambda run: run.workload.facts.get("root"),
    "input size": _input_size,
    "training samples": _of_loader("samples"),
    "validation samples": lambda run: getattr(run.workload.validation_loader, "samples", None),
}
