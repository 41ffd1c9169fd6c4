"""The `trainprof` command. Each verb has a file, which parses, calls and prints."""

import atexit
import gc
import importlib
import keyword

import click

# Every verb is imported for `--help`, so a verb imports anything heavy inside its function.
_VERBS = (
    "run",
    "watch",
    "report",
    "view",
    "compare",
    "tune",
    "try",
    "attach",
    "import",
    "unhide",
    "skill",
    "mcp",
    "train",
    "prepare",
    "demo",
)
_OBJECTS_PER_COLLECTION = 100_000


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        return command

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

    Start with: trainprof run --preview -- python train.py
    """
    if context.invoked_subcommand != "train":  # There, garbage may hold tensors.
        _rest_collector(context)


def _rest_collector(context: click.Context) -> None:
    """pandas and matplotlib bring many objects and no garbage, and walking them delays a report."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    context.call_on_close(lambda: gc.set_threshold(*thresholds))
    atexit.register(gc.freeze)
