"""The demo's steps: profile a slow set-up, apply its findings, profile again, and compare."""

import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import click

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.analysis.schema import Finding
from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.launcher import launch
from trainprof.profiler.launch.options import Options
from trainprof.profiler.store.folder import create_run, default_folder
from trainprof.profiler.units import strip_controls
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.profiler.workflows import analyse_folder, write_html, write_reports
from trainprof.reports.comparison_text import print_comparison
from trainprof.reports.terminal import print_summary
from trainprof.trainer.data.catalog import scan_data
from trainprof.trainer.data.preparation import prepare
from trainprof.trainer.data.synthetic import generate_photos
from trainprof.trainer.files import find_cache_folder
from trainprof.trainer.training import require_torch

from .flowers import FLOWERS, fetch_photos

_COMPARISON = "comparison.html"
_IMAGES_PER_CLASS = {"train": 40, "val": 20}
_WINDOW = (10, 50)
# The window, the iterations that are traced after it, and one to spare.
_ITERATIONS = 55


@dataclass(frozen=True)
class Setup:
    data: Path
    output: Path  # the demo's folder
    targets: tuple[str, ...] = ()
    decimal: str = "auto"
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
        csv_options = [f"--target={name}" for name in self.targets]
        if self.decimal != "auto":
            csv_options.append(f"--decimal={self.decimal}")
        return [*program, data, *csv_options, "-o", model, *options.split()]


def apply_finding(setup: Setup, finding: Finding) -> tuple[Setup, str | None]:
    """The changed set-up and a sentence on the change, which is None if the demo cannot make it."""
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


def run_demo(
    data: Path | None, flowers: bool, output: Path | None, targets: tuple[str, ...], decimal: str
) -> None:
    dated = default_folder()
    output = output or dated.with_name(f"demo-{dated.name}")
    # Whatever can be refused is refused before anything is written.
    require_torch()
    _check_output(output, data)
    if data is not None:
        scan_data(data, targets=targets, decimal=decimal)
    setup = Setup(data or _find_photos(flowers, output), output, targets, decimal)

    _announce(f"1. Profile iterations {_WINDOW[0]} to {_WINDOW[1]} of a slow set-up")
    before = _profile(setup, output / "before")
    print_summary(before.report, output / "before", sys.stdout)

    _announce("2. Apply the findings")
    # A finding outside the plan would save the same seconds as one in it.
    planned = before.report.plan.findings if before.report.plan else []
    findings = [finding for finding in before.report.findings if finding.id in planned]
    for finding in findings:
        setup, change = apply_finding(setup, finding)
        click.echo(f"{finding.id}: {change or 'The demo has no option for this one.'}")
    if not findings:
        click.echo("There is nothing to apply, so the second run shows only the noise.")

    _announce("3. Profile again")
    after = _profile(setup, output / "after")

    _announce("4. Compare")
    compared = assemble([before], [after], ("before", "after"))
    print_comparison(compared.comparison, sys.stdout)
    write_html(output / _COMPARISON, compared)
    click.echo(f"\nComparison: {strip_controls(str(output / _COMPARISON))}")
    click.echo("Next:       trainprof run -- python YOUR_SCRIPT.py")


def _check_output(output: Path, data: Path | None) -> None:
    try:
        is_used = output.exists() and (not output.is_dir() or any(output.iterdir()))
    except OSError as error:
        raise ProfilerError(f"Cannot use {output}: {error.strerror}. Choose another.") from error
    if is_used:
        raise ProfilerError(f"{output} is already in use. Choose a folder that is new or empty.")
    if data is not None and output.resolve().is_relative_to(data.resolve()):
        raise ProfilerError(
            f"{output} lies inside {data}, where it would pass for a class of images. "
            "Choose another folder with -o."
        )


def _find_photos(flowers: bool, output: Path) -> Path:
    if not flowers:
        click.echo(f"Generating photos in {strip_controls(str(output / 'photos'))}", err=True)
        for seed, (split, count) in enumerate(_IMAGES_PER_CLASS.items()):
            folder = output / "photos" / split
            generate_photos(folder, images_per_class=count, width=1024, height=768, seed=seed)
        return output / "photos"
    photos = fetch_photos(FLOWERS, find_cache_folder())
    click.echo(f"The photos are CC BY 2.0, and credited in {photos / 'LICENSE.txt'}", err=True)
    return photos


def _announce(step: str) -> None:
    click.secho(f"\n{step}", bold=True)


def _profile(setup: Setup, folder: Path) -> Analysis:
    shown = ["trainprof", "run", "-o", str(folder), "--", "trainprof", *setup.command[3:]]
    click.secho(f"$ {strip_controls(shlex.join(shown))}", dim=True)
    create_run(folder)
    outcome = launch(setup.command, folder, Options(_WINDOW, trace=True))
    if outcome.interrupted:
        raise click.Abort
    if outcome.return_code:
        raise ProfilerError(
            f"The trainer failed with exit code {outcome.return_code}. Its message is above."
        )
    analysis = analyse_folder(folder)
    write_reports(folder, analysis)
    return analysis
