"""`trainprof prepare`: resize or copy a data set in advance."""

import shlex
from pathlib import Path

import click


@click.command("prepare", short_help="Resize a data set in advance, or copy it to a local disk.")
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write to this folder, which must be new, empty or begun by the same command.",
)
@click.option(
    "--size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Resize to N x N pixels, as Resize((N, N)) does. Without it, the files are copied.",
)
@click.option(
    "--keep-aspect",
    is_flag=True,
    help="Make the shorter side N, as Resize(N) does. Use it if training crops.",
)
@click.option(
    "--lossless",
    is_flag=True,
    help="Write JPEG and WebP images as PNGs, whose pixels equal those resized at load time. "
    "Without it, each file keeps its name and format, and those two get quality 95.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Work on N files at once. The default is one per core, or 16 for a copy.",
)
def command(
    data: Path,
    output: Path,
    size: int | None,
    keep_aspect: bool,
    lossless: bool,
    workers: int | None,
) -> None:
    """Resize DATA, a folder of images or a CSV, once instead of in every epoch.

    Labels and layout are kept, and the originals are never changed. Other files, such as licences,
    are copied, but hidden ones are not. A CSV is written as UTF-8, with only its paths changed.

    Run the same command again to finish after an interruption, or to follow changes in DATA.
    """
    from trainprof.trainer import prepare

    result = prepare(
        data, output=output, size=size, keep_aspect=keep_aspect, lossless=lossless, workers=workers
    )
    already = f" ({result.up_to_date} more were up to date)" if result.up_to_date else ""
    click.echo(
        f"{'Resized' if size else 'Copied'} {result.written} images{already}: "
        f"{result.source_bytes / 1e6:.1f} MB in {data}, "
        f"{result.output_bytes / 1e6:.1f} MB in {output}"
    )
    prepared = shlex.quote(str(result.data))
    size_flag = f" --size {size}" if size else ""
    click.echo(
        f"Point your script at {prepared}, or: trainprof train {prepared}{size_flag}", err=True
    )
