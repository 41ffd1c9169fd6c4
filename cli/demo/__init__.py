"""`trainprof demo`"""

from pathlib import Path

import click

from ..options import PATH, UsageError, output_option
from ..train import config_option


@click.command("demo")
@click.option(
    "--data",
    type=PATH,
    metavar="DATA",
    help="Train on these class folders, or on this CSV. The default is generated photos.",
)
@config_option("--target targets")
@config_option("--decimal")
@click.option(
    "--flowers",
    is_flag=True,
    help="Train on the tf_flowers photos, which are a download of 229 MB.",
)
@output_option("DIR", "to this new or empty folder", "demo-DATE-TIME")
def command(
    data: Path | None, targets: tuple[str, ...], decimal: str, flowers: bool, output: Path | None
) -> None:
    """Profile a slow set-up, apply the findings, and compare."""
    if data is not None and flowers:
        raise UsageError("--data and --flowers both name the images. Give only one of them.")
    if data is None and (targets or decimal != "auto"):
        raise UsageError("--target and --decimal are for a CSV. Name it with --data.")

    from .steps import run_demo

    run_demo(data, flowers, output, targets, decimal)
