"""`trainprof attach`"""

from pathlib import Path

import click

from .options import output_option, source_option, summarise, text_option


@click.command("attach")
@click.argument("pid", type=click.IntRange(1))
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=30,
    show_default=True,
    metavar="N",
    help="Sample the job for this many seconds.",
)
@source_option
@text_option
@output_option()
def command(
    pid: int, seconds: float, no_source: bool, keep_text: bool, output: Path | None
) -> None:
    """Sample a job that is already running, and estimate its phases."""
    from trainprof.profiler.launch.samplers.attachment import attach, check_attachable
    from trainprof.profiler.store.folder import default_folder, filling_run

    check_attachable(pid)
    folder = output or default_folder()
    with filling_run(folder):
        click.echo(f"Sampling process {pid} for {seconds:g} s. Ctrl-C ends it early.", err=True)
        attach(pid, seconds, folder, source=not no_source, keep_text=keep_text)
    summarise(folder)
