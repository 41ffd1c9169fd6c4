"""The analysed run as the fixes see it. Each figure is worked out when first asked for."""

import ast
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ... import units
from ...analysis.assemble import Analysis
from ...analysis.compute.traced_calls import TracedCalls, place_calls
from ...analysis.measured import MeasuredProcess
from ...analysis.resource_use import (
    Load,
    ResourceLog,
    iteration_at,
    label_between,
    read_resource_log,
    window_ns,
)
from ...analysis.samples.lines import Frame
from ...analysis.samples.placement import Sample
from ...analysis.samples.stacks import read_whole_run_stacks
from ...analysis.schema import Report
from ...analysis.timeline.labels import Label
from ...analysis.timeline.recurrence import Recurrence
from ...analysis.waste.pricing import Audited, read_audits
from ...changes.commands import Command
from ...changes.project import Project
from ...changes.tree import Loop, SourceFile, spans_line
from ...inside.protocol import PERIODIC_STACK, Stack
from ...store.facts import Call, ModuleCalls, convert_fact
from ...store.folder import read_hashes
from ...store.notes import read_given
from ...store.records import Fact, Site
from ...traces import find_peaks
from .effects import Costs, sum_by_key, sum_phase
from .loaders import LoaderUse, find_loaders
from .operator_kinds import name_family

T = TypeVar("T")

OWN_TRAINER = "trainprof"

_MOST_CALLERS = 4  # that a sentence lists


class TimedStack(NamedTuple):
    """Where the loop was at one instant. These are sampled rarely, but over the whole run."""

    iteration: int
    label: Label
    stack: Stack


@dataclass(frozen=True)
class Case:
    analysis: Analysis

    @property
    def measured(self) -> MeasuredProcess:
        return self.analysis.measured

    @property
    def report(self) -> Report:
        return self.analysis.report

    @property
    def iterations(self) -> int:
        return self.report.iterations

    @property
    def job_iterations(self) -> int:
        """The length of the job that a rehearsal stands for. `costs` cover only `iterations`."""
        return self.measured.rehearsed.iterations if self.measured.rehearsed else self.iterations

    @cached_property
    def costs(self) -> Costs:
        return self.analysis.costs.seconds

    @cached_property
    def seconds(self) -> float:
        return sum(self.costs.values())

    def share(self, of: str | Label) -> float:
        """The share of the run that a phase, or one part of a phase, takes."""
        seconds = sum_phase(self.costs, of) if isinstance(of, str) else self.costs.get(of, 0.0)
        return seconds / self.seconds

    def phase_seconds(self, phase: str) -> NDArray[np.float64]:
        """One entry for each iteration."""
        return self._phase_table[phase].to_numpy(float)

    @cached_property
    def _phase_table(self) -> pd.DataFrame:
        return self.measured.timeline.phase_seconds()

    def recurrence(self, phase: str) -> Recurrence:
        return self.analysis.costs.recurring[phase]

    def period_of(self, phase: str) -> int:
        """The iterations between two occurrences of the phase. 0 if it does not recur."""
        found = self.recurrence(phase)
        return found.every if found.iterations and not found.is_final else 0

    @property
    def total_iterations(self) -> int | None:
        """The length of the whole job, if that is known."""
        if self.measured.has_finished:
            return self.iterations
        return self.report.forecast.total_iterations if self.report.forecast else None

    @property
    def training_batches(self) -> int:
        return int(self.measured.timeline.batches.sum())

    @cached_property
    def accumulated_batches(self) -> int:
        batches = self.measured.timeline.batches
        return max(1, int(np.median(batches))) if len(batches) else 1

    @cached_property
    def epoch_iterations(self) -> int | None:
        batches = self.training_loader and self.training_loader.settings.batches
        return math.ceil(batches / self.accumulated_batches) if batches else None

    def interval_in_epochs(self, phase: str, every: int) -> int | None:
        """`every` in epochs, if the phase comes at the ends of epochs now."""
        epoch = self.epoch_iterations
        return every // epoch if epoch and self.recurrence(phase).every % epoch == 0 else None

    @property
    def sites(self) -> dict[int, Site]:
        return self.measured.process.sites

    def fact(self, name: str, kind: type[T]) -> T | None:
        return convert_fact(self.measured.process.facts.get(name), kind)

    def all_facts(self, name: str, kind: type[T]) -> list[T]:
        """Every value that a fact had, in order."""
        noted = (fact.value for fact in self.measured.process.notes_of(Fact) if fact.name == name)
        return [value for each in noted if (value := convert_fact(each, kind)) is not None]

    @cached_property
    def framework(self) -> str | None:
        """Whatever drives the loop: lightning, transformers, accelerate or our own trainer."""
        if any(loader.dataset.package.startswith("trainprof.trainer") for loader in self.loaders):
            return OWN_TRAINER
        return self.fact("framework", str)

    @cached_property
    def is_on_device(self) -> bool:
        devices = self.report.environment.devices
        return self.report.device is not None or any(each != "cpu" for each in devices)

    @property
    def device_type(self) -> str:
        """Such as cuda or mps."""
        kinds = (each.partition(":")[0] for each in self.report.environment.devices)
        default = "cuda" if self.is_on_device else "cpu"
        return next((each for each in kinds if each != "cpu"), default)

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device computes in it. A card that is not known is taken to be recent."""
        card = find_peaks(self.report.device.name) if self.report.device else None
        noted = self.fact("has_bfloat16", bool)
        return noted if noted is not None else card is None or "bf16" in card.flops_per_second

    @property
    def is_on_cuda(self) -> bool:
        return any(each.startswith("cuda") for each in self.report.environment.devices)

    @cached_property
    def has_convolutions(self) -> bool:
        return any(name_family(x.name) == "convolution" for x in self.report.operators or [])

    @cached_property
    def loaders(self) -> list[LoaderUse]:
        """The busiest loader of training, and then that of validation, where there are such."""
        return find_loaders(self.measured, self.usage)

    @property
    def training_loader(self) -> LoaderUse | None:
        return next((each for each in self.loaders if each.is_training), None)

    @cached_property
    def usage(self) -> ResourceLog:
        return read_resource_log(self.measured)

    @cached_property
    def load(self) -> Load | None:
        return self.usage.load(*window_ns(self.measured))

    @cached_property
    def cores(self) -> float | None:
        """The cores that the job may use on this machine."""
        limits = self.usage.limits
        return limits.cores if limits else self.measured.process.launch.machine.cores

    @cached_property
    def local_ranks(self) -> int:
        host = self.measured.process.launch.machine.host
        return max(1, sum(p.process.launch.machine.host == host for p in self.analysis.peers))

    @cached_property
    def operators(self) -> TracedCalls | None:
        return place_calls(self.measured)

    @cached_property
    def audited(self) -> Audited:
        return read_audits(self.measured)

    @property
    def input_shapes(self) -> list[tuple[int, list[int], int]]:
        """Rows of an iteration, its input's shape, and the graphs compiled so far."""
        facts = self.all_facts("shapes", list[tuple[int, list[int], int]])
        return [row for rows in facts for row in rows]

    @cached_property
    def module_callers(self) -> dict[str, Frame | None]:
        """The user's line that calls each module, by the module's name."""
        noted = self.fact("modules", ModuleCalls)
        pairs = zip(noted.modules, noted.lines, strict=False) if noted else ()
        return {module[0]: line for module, line in pairs}

    def samples(self, phase: str) -> list[Sample]:
        return [sample for sample in self.measured.sampled.loop if sample.phase == phase]

    @cached_property
    def whole_run_stacks(self) -> list[TimedStack]:
        timeline = self.measured.timeline
        return [
            TimedStack(iteration_at(timeline, time_ns), label, stack)
            for time_ns, stack in read_whole_run_stacks(self.measured.process)
            if (label := label_between(timeline, time_ns, time_ns))
        ]

    def user_frame(self, stack: Stack | None) -> Frame | None:
        """The innermost of the user's lines."""
        return self.measured.code.user_frame(stack or ())

    def stack_at_site(self, site: int) -> Stack:
        """Where a loader was first opened, a model first called, or garbage collected."""
        return self.fact(f"place:{site}", Stack) or ()

    def hottest_frame(self, samples: Iterable[Sample]) -> Frame | None:
        lines = sum_by_key((self.user_frame(each.stack), each.seconds) for each in samples)
        return next(filter(None, lines), None)

    @property
    def hottest_compute_line(self) -> Frame | None:
        return self.hottest_frame(self.samples("compute"))

    def hottest_call(self, samples: Iterable[Sample], name: str) -> Frame | None:
        """The hottest of the user's lines that make a call of this name themselves."""
        for frame in sum_by_key((self.user_frame(each.stack), each.seconds) for each in samples):
            if frame and (file := self.project.open(frame[0])) and file.calls_at(frame[1], name):
                return frame
        return None

    def stack_of(self, phase: str) -> Stack:
        """The user's frames of the phase's main stack, under the loop's line that costs most."""
        weighed = [(sample.stack, sample.seconds) for sample in self.samples(phase)]
        weighed = weighed or [(stack, 1.0) for stack in self._stacks_outside_window(phase)]
        stacks = sum_by_key((own, x) for stack, x in weighed if (own := self.user_frames(stack)))
        line = next(iter(sum_by_key((self.line_in_loop(x), stacks[x]) for x in stacks)), None)
        return next((each for each in stacks if self.line_in_loop(each) == line), ())

    def user_frames(self, stack: Stack) -> Stack:
        return tuple(frame for frame in stack if self.measured.code.is_users(frame[0]))

    def describe_callers(self, stack: Stack) -> str:
        """The user's lines that lead to the innermost, as `a.py:1 > a.py:2`."""
        lines = list(dict.fromkeys(map(self.measured.code.where, self.user_frames(stack))))
        return " > ".join(lines[-_MOST_CALLERS - 1 : -1])

    def line_in_loop(self, stack: Stack) -> Frame | None:
        """The user's outermost line in the stack that does not lead to the backward pass."""
        own = self.user_frames(stack)
        return next(
            (frame for frame in own if not self.leads_to_backward(frame)), self.user_frame(own)
        )

    @cached_property
    def backward_stack(self) -> Stack:
        sampled = (each.stack for each in self.samples("compute") if each.part == "backward")
        return self.user_frames(self.fact("backward", Stack) or next(sampled, ()))

    def leads_to_backward(self, frame: Frame) -> bool:
        """Whether the backward pass is reached through this line, as through a library's `fit`."""
        return any(frame[:2] == each[:2] for each in self.backward_stack)

    def contains_backward(self, file: SourceFile, loop: Loop) -> bool:
        return any(
            path == file.path and spans_line(loop, line) for path, line, _ in self.backward_stack
        )

    @cached_property
    def project(self) -> Project:
        process, code = self.measured.process, self.measured.code
        return Project(
            {file: lines for file, lines in code.sources.items() if code.is_users(file)},
            read_hashes(process.stem.parent),
            Command.of_launch(process.launch),
            process.launch.directory,
            process.about.main_file,
            process.launch.keep_text,
            read_given(process.stem.parent),
        )

    def calls_of(self, name: str) -> list[Call]:
        """Where the user's code reached a function that `inside/probes/calls.py` lists."""
        return [each for each in self.all_facts("calls", Call) if each.name == name]

    def find_call(
        self, name: str, spelling: str | None = None
    ) -> tuple[SourceFile, ast.Call] | None:
        """The last recorded call of `name` that the user's own line makes, and not a library."""
        found = (self.project.call_in((x.frame,), spelling or name) for x in self.calls_of(name))
        return next(filter(None, reversed(list(found))), None)

    def find_training_call(self, name: str) -> tuple[SourceFile, ast.Call] | None:
        """The user's call of this name, such as `fit`, that leads to the backward pass."""
        found = (self.project.call_in((frame,), name) for frame in reversed(self.backward_stack))
        return next(filter(None, found), None)

    def has_memory_for(self, batch_size: int | None = None, more_bytes: float = 0.0) -> bool:
        """Whether another batch size, or this much more, surely fits. Unknown counts as no."""
        memory = self.report.memory
        if memory is None or memory.fit is None:
            return False
        fit = memory.fit
        samples = (batch_size or fit.batch_size) + more_bytes / max(1, fit.bytes_per_sample)
        return samples <= fit.largest_batch.low

    def describe_growth(self) -> tuple[str, int | None]:
        """A sentence on how memory grows, if it does, and the bytes over the recorded run."""
        memory = self.report.memory
        footprint = memory and (memory.device or memory.process)
        growth = footprint.growth_bytes_per_iteration if footprint else None
        if growth is None or growth < 1:
            return "", None
        sentence = f" Memory grows by {units.size(growth)} an iteration."
        return sentence, round(growth * self.iterations)

    def locate(self, frame: Frame | None) -> str | None:
        return frame and self.measured.code.where(frame)

    def _stacks_outside_window(self, phase: str) -> list[Stack]:
        timeline, sites = self.measured.timeline, self.measured.process.sites
        stacks = [
            stack
            for time_ns, stack in self.all_facts(PERIODIC_STACK, tuple[int, Stack])
            if label_between(timeline, time_ns, time_ns) == Label(phase)
        ]
        for label in timeline.labels:
            if label.phase == phase:
                stacks += [
                    self.stack_at_site(site.code) for site in timeline.sites_labelled(label, sites)
                ]
        return stacks
