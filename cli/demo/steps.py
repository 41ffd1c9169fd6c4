"""The demo's steps: profile a slow set-up, apply its findings, profile again, and compare."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from trainprof.profiler.analysis.assemble import Analysis
from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.launch.launcher import launch
from trainprof.profiler.launch.options import Options
from trainprof.profiler.store.folder import create_run, default_folder
from trainprof.profiler.units import plain
from trainprof.profiler.verdict.comparison.assemble import assemble
from trainprof.profiler.workflows import analyse_folder, write_html, write_reports
from trainprof.reports.comparison_text import print_comparison
from trainprof.reports.terminal import print_summary
from trainprof.trainer.data.catalog import scan_data
from trainprof.trainer.data.synthetic import generate_photos

from .flowers import FLOWERS, fetch_photos, find_cache
from .slow_setup import WINDOW, Setup, apply_finding, choose_findings

COMPARISON = "comparison.html"
_IMAGES_PER_CLASS = {"train": 40, "val": 20}


def tell_story(data: Path | None, flowers: bool, output: Path | None) -> None:
    dated = default_folder()
    output = output or dated.with_name(f"demo-{dated.name}")
    _check_request(data, output)
    setup = Setup(data or _find_photos(flowers, output), output)

    _announce(f"1. Profile iterations {WINDOW[0]} to {WINDOW[1]} of a slow set-up")
    before = _profile(setup, output / "before")
    print_summary(before.report, output / "before", sys.stdout)

    _announce("2. Apply the findings")
    findings = choose_findings(before.report)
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
    write_html(output / COMPARISON, compared)
    click.echo(f"\nComparison: {plain(str(output / COMPARISON))}")
    click.echo("Next:       trainprof run -- python YOUR_SCRIPT.py")


def _check_request(data: Path | None, output: Path) -> None:
    """Everything that can be refused is, before anything is written."""
    if not all(map(find_spec, ("torch", "torchvision"))):
        raise ProfilerError(
            "The demo trains a model, so it needs torch and torchvision. "
            "Install them: pip install torch torchvision"
        )
    try:
        is_used = output.exists() and (not output.is_dir() or any(output.iterdir()))
    except OSError as error:
        raise ProfilerError(f"Cannot use {output}: {error.strerror}. Choose another.") from error
    if is_used:
        raise ProfilerError(f"{output} is already in use. Choose a folder that is new or empty.")
    if data is not None:
        if output.resolve().is_relative_to(data.resolve()):
            raise ProfilerError(
                f"{output} lies inside {data}, where it would pass for a class of images. "
                "Choose another folder with -o."
            )
        scan_data(data)


def _find_photos(flowers: bool, output: Path) -> Path:
    if not flowers:
        click.echo(f"Generating photos in {plain(str(output / 'photos'))}", err=True)
        for seed, (split, count) in enumerate(_IMAGES_PER_CLASS.items()):
            folder = output / "photos" / split
            generate_photos(folder, images_per_class=count, width=1024, height=768, seed=seed)
        return output / "photos"
    photos = fetch_photos(FLOWERS, find_cache())
    click.echo(f"The photos are CC BY 2.0, and credited in {photos / 'LICENSE.txt'}", err=True)
    return photos


def _announce(step: str) -> None:
    click.secho(f"\n{step}", bold=True)


def _profile(setup: Setup, folder: Path) -> Analysis:
    shown = ["trainprof", "run", "-o", str(folder), "--", "trainprof", *setup.command[3:]]
    click.secho(f"$ {plain(shlex.join(shown))}", dim=True)
    create_run(folder)
    outcome = launch(setup.command, folder, Options(WINDOW, trace=True))
    if outcome.interrupted:
        raise click.Abort
    if outcome.return_code:
        raise ProfilerError(
            f"The trainer failed with exit code {outcome.return_code}. Its message is above."
        )
    analysis = analyse_folder(folder)
    write_reports(folder, analysis)
    return analysis
