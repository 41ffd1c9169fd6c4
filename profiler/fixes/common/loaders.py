"""Everything that is known of one loader."""

from dataclasses import dataclass

from ...analysis.measured import MeasuredProcess
from ...analysis.resource_use import ResourceLog
from ...analysis.samples.loading import IDLE, is_in_loader
from ...analysis.samples.placement import Sample
from ...analysis.timeline.labels import VALIDATION_DATA, WAIT, WORKER_START, Label
from ...changes.project import Frame
from ...inside.protocol import Stack
from ...store.facts import Dataset, Fetches, LoaderOrigin, convert_fact, read_datasets
from ...store.records import Loader
from ...store.resource_log import ImageTrial, Storage
from .effects import Costs, sum_phase


@dataclass(frozen=True)
class LoaderUse:
    site: int
    wait: Label  # of the time spent waiting for it
    settings: Loader
    dataset: Dataset
    fetches: Fetches | None
    trial: ImageTrial | None
    file_system: str | None
    samples: list[Sample]  # of its work, in the loop or in its workers
    built: Frame | None  # the user's line that made it
    opened: Frame | None  # and the one that first read it

    @property
    def place(self) -> Frame | None:
        return self.built or self.opened

    @property
    def is_training(self) -> bool:
        return self.wait == WAIT

    def overlap_seconds(self, costs: Costs) -> float:
        """The time in which the loop does other work, so that workers can load ahead."""
        if self.is_training:
            return sum(sum_phase(costs, phase) for phase in ("compute", "logging", "other"))
        return sum_phase(costs, "validation") - costs.get(self.wait, 0.0)


def find_loaders(measured: MeasuredProcess, usage: ResourceLog) -> list[LoaderUse]:
    process, timeline = measured.process, measured.timeline
    datasets = read_datasets(process.facts)
    trials = {row.site: row for row in usage.rows_of(ImageTrial)}
    file_systems = {row.site: row.file_system for row in usage.rows_of(Storage)}
    loaders = []
    for wait, labels in ((WAIT, (WAIT, WORKER_START)), (VALIDATION_DATA, (VALIDATION_DATA,))):
        sites = (x for each in labels for x in timeline.sites_labelled(each, process.sites))
        site = next((site for site in sites if site.loader), None)
        if site is None or site.loader is None:
            continue
        built = convert_fact(process.facts.get(f"built:{site.code}"), LoaderOrigin)
        opened = convert_fact(process.facts.get(f"place:{site.code}"), Stack)
        loaders.append(
            LoaderUse(
                site=site.code,
                wait=wait,
                settings=site.loader,
                dataset=datasets.get(site.code, Dataset()),
                fetches=convert_fact(process.facts.get(f"fetches:{site.code}"), Fetches),
                trial=trials.get(site.code),
                file_system=file_systems.get(site.code),
                samples=_list_samples(measured, wait.phase, site.loader),
                built=built.frame if built else None,
                opened=measured.code.user_frame(opened or ()),
            )
        )
    return loaders


def _list_samples(measured: MeasuredProcess, phase: str, loader: Loader) -> list[Sample]:
    sampled = measured.sampled
    samples = [s for each in sampled.workers.values() for s in each if s.part != IDLE]
    samples = samples if loader.workers else sampled.loop
    return [each for each in samples if each.phase == phase and is_in_loader(each.stack)]
