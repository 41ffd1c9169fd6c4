"""`trainprof demo`"""

from pathlib import Path

import click

from ..options import UsageError


@click.command("demo")
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    metavar="DATA",
    help="A folder of images, with a folder for each class.  [default: generated photos]",
)
@click.option("--flowers", is_flag=True, help="Download the tf_flowers photos (229 MB) for it.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the runs and the comparison go.  [default: trainprof-runs/demo-DATE-TIME]",
)
def command(data: Path | None, flowers: bool, output: Path | None) -> None:
    """Profile a slow set-up, apply the findings, and compare."""
    from .steps import tell_story

    if data is not None and flowers:
        raise UsageError("--data and --flowers both name the images. Give only one of them.")
    tell_story(data, flowers, output)
