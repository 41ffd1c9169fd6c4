"""The `trainprof` command. Each verb has a file, which parses, calls and prints."""

import importlib

import click

# Every verb is imported for `--help`, so a verb imports anything heavy inside its function.
_VERBS = (
    "run",
    "report",
    "view",
    "compare",
    "tune",
    "attach",
    "import",
    "train",
    "prepare",
    "demo",
)


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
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
def main() -> None:
    """Find where a PyTorch training run spends its time.

    Start with: trainprof run -- python train.py
    """
