"""What differs between the two sides, apart from their time."""

import shlex
from collections.abc import Callable

from .costs import Costs
from .records import Difference

# A change in one of these may be the cause of a speed-up that the user takes for their own.
HARDWARE = ("processor", "cores", "machine memory", "device")
# A change in one of these means that the two runs do not train the same thing.
WORK = ("transforms", "input size", "training samples", "validation samples")


def list_differences(before: list[Costs], after: list[Costs]) -> list[Difference]:
    """Only what both sides recorded is compared."""
    differences = []
    for name, read in _TRAITS.items():
        values = [_describe(read, side) for side in (before, after)]
        if all(values) and values[0] != values[1]:
            differences.append(Difference(name, *values))
    environments = [side[-1].analysis.report.environment for side in (before, after)]
    if all(each.python for each in environments):
        for name in sorted({name for each in environments for name in each.variables}):
            values = [each.variables.get(name, "not set") for each in environments]
            if values[0] != values[1]:
                differences.append(Difference(name, *values))
    return differences


def find_mixed(side: list[Costs]) -> list[str]:
    """The traits in which the runs of one side differ from each other."""
    names = ("command", "batch size", *HARDWARE, *WORK)
    return [name for name in names if len(_list_values(_TRAITS[name], side)) > 1]


def _describe(read: Callable[[Costs], object], side: list[Costs]) -> str:
    return " or ".join(_list_values(read, side))


def _list_values(read: Callable[[Costs], object], side: list[Costs]) -> list[str]:
    return list(dict.fromkeys(str(value) for run in side if (value := read(run)) not in (None, "")))


def _machine_memory(run: Costs) -> str | None:
    size = run.analysis.report.environment.machine.memory_bytes
    return f"{size / 2**30:.0f} GiB" if size else None


def _device(run: Costs) -> str | None:
    report = run.analysis.report
    return (report.device and report.device.name) or ", ".join(report.environment.devices)


def _transforms(run: Costs) -> str | None:
    transforms = run.workload.facts.get("transforms")
    return None if transforms is None else ", ".join(transforms) or "none"


def _input_size(run: Costs) -> str:
    return " x ".join(map(str, (run.workload.input_shape or [])[1:]))


def _of_environment(name: str) -> Callable[[Costs], object]:
    return lambda run: getattr(run.analysis.report.environment, name)


def _of_machine(name: str) -> Callable[[Costs], object]:
    return lambda run: getattr(run.analysis.report.environment.machine, name) or None


def _of_loader(name: str) -> Callable[[Costs], object]:
    return lambda run: getattr(run.workload.loader, name, None)


_TRAITS: dict[str, Callable[[Costs], object]] = {
    "command": lambda run: shlex.join(run.analysis.report.environment.command),
    "window": lambda run: "{}:{}".format(*run.analysis.subject.bounds),
    "host": _of_machine("host"),
    "system": _of_machine("system"),
    "processor": _of_machine("processor"),
    "cores": _of_machine("cores"),
    "machine memory": _machine_memory,
    "device": _device,
    "Python": _of_environment("python"),
    "torch": _of_environment("torch"),
    "trainprof": lambda run: run.analysis.subject.process.launch.version,
    "torch threads": _of_environment("torch_threads"),
    "ranks": lambda run: run.workload.ranks,
    "batch size": lambda run: run.workload.batch_size,
    "batches per iteration": lambda run: run.workload.batch_size and round(run.workload.batches),
    "loader workers": _of_loader("workers"),
    "persistent workers": _of_loader("persistent_workers"),
    "pinned memory": _of_loader("pin_memory"),
    "data folder": lambda run: run.workload.facts.get("root"),
    "transforms": _transforms,
    "input size": _input_size,
    "training samples": _of_loader("samples"),
    "validation samples": lambda run: getattr(run.workload.validation_loader, "samples", None),
}
