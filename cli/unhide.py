"""`trainprof unhide`"""

import os

import click

from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.store.private import restore_words


@click.command("unhide")
@click.argument("name")
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(name: str, words: tuple[str, ...]) -> None:
    """Run a report's command, with each *** filled in."""
    real = restore_words(name, words)
    try:
        os.execvp(real[0], real)
    except OSError as error:
        message = f"Cannot run {words[0]!r}: {error.strerror}. Check that it is a program."
        raise ProfilerError(message) from error
