"""`trainprof import`"""

from pathlib import Path

import click

from .options import PATH, output_option, summarise, text_option


@click.command("import")
@click.argument("traces", nargs=-1, required=True, type=PATH, metavar="TRACE...")
@text_option
@output_option()
def command(traces: tuple[Path, ...], keep_text: bool, output: Path | None) -> None:
    """Turn torch.profiler traces into a run.

    A TRACE is a .json or .json.gz file, or a folder with one for each rank.
    """
    from trainprof.profiler.launch.importing import find_traces, import_traces
    from trainprof.profiler.store.folder import default_folder, filling_run

    files = find_traces(traces)
    folder = output or default_folder()
    with filling_run(folder):
        import_traces(files, folder, keep_text)
    summarise(folder)
