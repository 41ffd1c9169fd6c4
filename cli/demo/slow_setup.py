"""The demo's slow set-up of the reference trainer, and how each finding changes it."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from trainprof.profiler.analysis.schema import Finding, Report
from trainprof.trainer.data.preparation import prepare

WINDOW = (10, 50)
# The window, the iterations that are traced after it, and one to spare.
_ITERATIONS = 55


@dataclass(frozen=True)
class Setup:
    data: Path
    output: Path  # the demo's folder
    validate_every: int = 10
    plots: bool = True
    workers: int = 0

    @property
    def command(self) -> list[str]:
        progress = "--plot-every 1 --no-verbose" if self.plots else "--plot-every 0 --verbose"
        options = (
            f"--preset light --weights none --iterations {_ITERATIONS} --no-checkpoint "
            f"--validate-every {self.validate_every} --workers {self.workers} {progress}"
        )
        program = [sys.executable, "-m", "trainprof.cli", "train"]
        data, model = (str(path.absolute()) for path in (self.data, self.output / "model"))
        return [*program, data, "-o", model, *options.split()]


def choose_findings(report: Report) -> list[Finding]:
    """Those of the plan: the others are other ways to the same seconds."""
    planned = report.plan.findings if report.plan else []
    return [finding for finding in report.findings if finding.id in planned]


def apply_finding(setup: Setup, finding: Finding) -> tuple[Setup, str | None]:
    """The changed set-up and a sentence on the change, which is None if the demo has no way."""
    params = finding.params
    match finding.id:
        case "resize-offline":
            size = params["size"]
            result = prepare(setup.data, output=setup.output / f"photos-{size}", size=size)
            return replace(setup, data=result.data), (
                f"Resized {result.written} images to {size} pixels in advance: "
                f"{result.source_bytes / 1e6:.1f} MB became {result.output_bytes / 1e6:.1f} MB."
            )
        case "validate-less":
            every = params["every"]
            done = f"Validate every {every} iterations instead of {setup.validate_every}."
            return replace(setup, validate_every=every), done
        case "plot-less":
            return replace(setup, plots=False), "Print a table instead of drawing the plot."
        case "loader-workers":
            workers = params["workers"]
            done = f"Load in the background, with --workers {workers}."
            return replace(setup, workers=workers), done
    return setup, None
