"""The `trainprof` command. Each verb has a file, which parses, calls and prints."""

import atexit
import gc
import importlib
import keyword

import click

# The sections of `--help`. It imports every verb, so a verb imports anything heavy in its function.
_SECTIONS = {
    "Main commands": ("run", "tune", "try"),
    "Look into a run": ("report", "view", "watch", "compare", "unhide"),
    "Profile in other ways": ("attach", "import"),
    "For coding agents": ("skill", "mcp"),
    "The reference trainer": ("demo", "train", "prepare"),
}
_VERBS = [verb for verbs in _SECTIONS.values() for verb in verbs]
_OBJECTS_PER_COLLECTION = 100_000


def _load_verb(verb: str) -> click.Command:
    module = f"{verb}_" if keyword.iskeyword(verb) else verb
    command: click.Command = importlib.import_module(f"{__name__}.{module}").command
    return command


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load_verb(cmd_name) if cmd_name in _VERBS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, verbs in _SECTIONS.items():
            rows = [(verb, _load_verb(verb).get_short_help_str(formatter.width)) for verb in verbs]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> object:
        from trainprof.profiler.errors import ProfilerError
        from trainprof.trainer.errors import TrainerError

        try:
            return super().invoke(ctx)
        except (ProfilerError, TrainerError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trainprof", prog_name="trainprof")
@click.pass_context
def main(context: click.Context) -> None:
    """Find where a PyTorch training run spends its time.

    \b
    1. See where the time goes, and what to change:
         trainprof run --preview -- python train.py
    2. Time that advice, and get a patch of what works:
         trainprof tune -- python train.py
    3. Check that an edit of your own is faster and trains the same:
         trainprof try -- python train.py

    None of these edits your script, and what it writes is discarded.
    """
    if context.invoked_subcommand != "train":  # There, garbage may hold tensors.
        _collect_garbage_rarely(context)


def _collect_garbage_rarely(context: click.Context) -> None:
    """pandas and matplotlib bring many objects and no garbage, and walking them delays a report."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    context.call_on_close(lambda: gc.set_threshold(*thresholds))
    atexit.register(gc.freeze)
