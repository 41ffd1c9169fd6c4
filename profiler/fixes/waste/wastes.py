"""What the fixes of wasted work share: the audit's wastes, and what removing one saves."""

from collections.abc import Iterator

from ...analysis.samples.placement import Sample
from ...analysis.waste.wasted_calls import Waste, WastedCall
from ...inside.audit.record import LINE, OPERATOR
from ..common.case import Case
from ..common.effects import Effect, Estimate, keep_share
from ..common.loaders import LoaderUse
from ..loading.overlap import reduce_loading

LEAST_GAIN = 1.12
OPERATOR_SECONDS = 15e-6  # No operator gets faster than this by being given less to do.

_LEAST_KEPT = 0.02  # of a phase, however much of it is waste
_MOST_CHARACTERS = 80  # of quoted code
_MOST_MEMORY = 0.25  # of the machine's, for a cache


def list_wastes(case: Case, *kinds: str) -> Iterator[Waste]:
    found = (each for each in case.audited.wastes if each.kind in kinds)
    return (each for each in found if not each.is_in_loader or _find_loader(case, each))


def _find_loader(case: Case, waste: Waste) -> LoaderUse | None:
    return next((x for x in case.loaders if waste.is_in_loader and x.wait == waste.label), None)


def make_sample(waste: Waste) -> Sample:
    """A sample at the waste's line, to ask whether another finding explains it."""
    return Sample(waste.label.phase, waste.label.part or "forward", (waste.main.site.place,), 0.0)


def remove_waste(case: Case, waste: Waste, saved: Estimate) -> Effect:
    kept = saved.map(lambda each: max(_LEAST_KEPT, 1 - each))
    loader = _find_loader(case, waste)
    return reduce_loading(loader, kept) if loader else keep_share({waste.label.phase: kept})


def describe_share(case: Case, waste: Waste) -> str:
    if waste.is_in_loader:
        share = case.share(waste.label)
        return f"It takes {waste.share:.0%} of loading, and loading {share:.0%} of the run."
    share = waste.share * case.share(waste.label.phase)
    passes = ", with its backward pass" if waste.main.has_gradient else ""
    return f"It takes {share:.0%} of the run, in {waste.label.phase}{passes}."


def name_call(case: Case, piece: WastedCall) -> str:
    """The call as the user wrote it, or else its line."""
    site = piece.site
    file, name = case.project.open(site.place[0]), site.name.rpartition(".")[2]
    calls = file.calls_at(site.place[1], name) if file and name.isidentifier() else []
    if file and len(calls) == 1:
        return quote(" ".join(file.hide(file.text(calls[0]).encode()).split()))
    line = quote(case.measured.code.source(site.place) or f"line {site.place[1]}")
    called = name.strip("_") if site.kind == OPERATOR else site.name
    return line if site.kind == LINE else f"`{called}`, in {line},"


def quote(code: str) -> str:
    return f"`{code}`" if len(code) <= _MOST_CHARACTERS else f"`{code[:_MOST_CHARACTERS]}...`"


def count_epoch_iterations(case: Case) -> int | None:
    forecast = case.report.forecast
    forecast_epoch = forecast.epoch_iterations if forecast and forecast.has_epochs else None
    return case.epoch_iterations or forecast_epoch


def count_epochs(case: Case) -> float | None:
    total, epoch = case.total_iterations, count_epoch_iterations(case)
    return total / epoch if total and epoch else None


def fits_in_memory(case: Case, size: float | None) -> bool:
    limits = case.usage.limits
    return bool(size and limits and size < _MOST_MEMORY * limits.memory_bytes)
