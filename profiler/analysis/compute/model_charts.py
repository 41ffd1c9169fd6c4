"""The figures behind the page's tree of the model and its roofline."""

from collections import defaultdict
from typing import NamedTuple

from ..schema import ModuleTime
from .breakdown import Breakdown
from .ledger import Roofline, none_if_nan

_LEAST_BRANCH_SHARE = 0.005
_MOST_POINTS = 40


class Branch(NamedTuple):
    """A module with those that it calls. Small ones are folded into one that has no `module`."""

    name: str
    module: ModuleTime | None
    seconds: float
    share: float  # of all modules' time
    start: float  # its left edge as a share, when each module is drawn within its caller
    branches: list["Branch"]


class Point(NamedTuple):
    """The calls of one operator on inputs of one shape, in one iteration."""

    operator: str
    shapes: str
    layer: str | None  # the one that spends longest in it
    precision: str
    seconds: float
    share: float  # of compute
    flops_per_byte: float
    flops_per_second: float
    share_of_peak: float | None


class RooflinePlot(NamedTuple):
    roofline: Roofline
    points: list[Point]  # by falling time
    share: float  # of compute, in operators that multiply matrices
    uncounted_share: float  # in more such operators, whose work the trace does not give


def build_tree(modules: list[ModuleTime]) -> list[Branch]:
    called: dict[str | None, list[ModuleTime]] = defaultdict(list)
    for module in sorted(modules, key=lambda module: -_total_seconds(module)):
        called[module.caller].append(module)
    whole = sum(map(_total_seconds, called[None]))

    def list_branches(caller: str | None, start: float) -> list[Branch]:
        branches, small = [], []
        for module in called.pop(caller, []):  # Taken once, so a cycle of callers ends.
            seconds, name = _total_seconds(module), module.name.removeprefix(f"{caller}.")
            if seconds < _LEAST_BRANCH_SHARE * whole:
                small.append(seconds)
            else:
                share = seconds / whole
                branches.append(
                    Branch(name, module, seconds, share, start, list_branches(module.name, start))
                )
                start += share
        if branches and small:
            branches.append(
                Branch(f"{len(small)} more", None, sum(small), sum(small) / whole, start, [])
            )
        return branches

    return list_branches(None, 0.0) if whole else []


def _total_seconds(module: ModuleTime) -> float:
    on_device = module.total_device_seconds
    return module.total_seconds if on_device is None else on_device


def plot_roofline(compute: Breakdown) -> RooflinePlot | None:
    ledger = compute.ledger
    if ledger is None or ledger.roofline is None:
        return None
    whole = max(ledger.seconds, ledger.rows["seconds"].sum())
    rows = ledger.rows.assign(layer=[each.name if each else "" for each in compute.owners])
    uncounted = float(rows["seconds"][rows["flops"].isna()].sum())
    rows = rows[(rows["flops"] > 0) & (rows["moved_bytes"] > 0) & (rows["seconds"] > 0)]
    groups = [group for _, group in rows.groupby(["name", "shapes", "precision"])]
    points = []
    for group in sorted(groups, key=lambda group: -group["seconds"].sum())[:_MOST_POINTS]:
        first, seconds, flops = group.iloc[0], group["seconds"].sum(), group["flops"].sum()
        points.append(
            Point(
                operator=first["name"],
                shapes=first["shapes"],
                layer=str(group.groupby("layer")["seconds"].sum().idxmax()) or None,
                precision=first["precision"],
                seconds=seconds / len(ledger.iterations),
                share=seconds / whole,
                flops_per_byte=flops / group["moved_bytes"].sum(),
                flops_per_second=flops / seconds,
                share_of_peak=none_if_nan(group["peak_seconds"].to_numpy().sum() / seconds),
            )
        )
    if not any(point.precision in ledger.roofline.flops_per_second for point in points):
        return None
    return RooflinePlot(ledger.roofline, points, rows["seconds"].sum() / whole, uncounted / whole)
