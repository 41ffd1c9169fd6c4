"""`trainprof train`: the reference trainer."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainprof.trainer.config import CHOICES, DEFAULT_EPOCHS, PRESETS, TrainConfig, merge_options
from trainprof.trainer.errors import TrainerError

_IN_OUTPUT = ""  # The value of a bare --resume.


def _option(flags: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that takes its default and its choices from the TrainConfig field of its name."""
    name = flags.split()[-1].split("/")[0].removeprefix("--").replace("-", "_")
    default = getattr(TrainConfig, name)
    if name in CHOICES:
        settings["type"] = click.Choice(CHOICES[name])
    if type(default) is int or settings.get("type") is int:
        settings["metavar"] = "N"
    return click.option(*flags.split(), default=default, show_default=True, help=help, **settings)


@click.command("train", short_help="Train an image classifier or regression.")
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--preset", type=click.Choice(list(PRESETS)), help="A recipe; flags override it.")
@_option("--model", "Any torchvision classifier.", metavar="NAME")
@_option(
    "--weights",
    "A torchvision name such as DEFAULT, a file, a Hugging Face id, or none.  [default: none]",
    metavar="NAME",
)
@_option("--freeze/--no-freeze", "Train only the new head.")
@_option("--size", "Resize images to N x N pixels.")
@_option("--augment/--no-augment", "Flip and shift training images at random.")
@_option("--normalize", "auto: as the weights expect, or without any, from the data.")
@_option("--target targets", "A CSV column to predict; repeatable.", multiple=True, metavar="NAME")
@_option("--decimal", "The decimal mark of a CSV.")
@_option("--batch-size", "Images per batch, in each process.")
@_option("--accumulate", "Batches per weight update.")
@_option("--iterations", "Stop after N weight updates.", type=int)
@_option("--epochs", f"Stop after N epochs.  [default: {DEFAULT_EPOCHS}]", type=int)
@_option("--optimizer", "How weights are updated.")
@_option("--learning-rate --lr learning_rate", "The learning rate at the start.")
@_option("--momentum", "For sgd.")
@_option("--weight-decay", "The pull of weights towards zero.")
@_option("--schedule", "How the learning rate changes.")
@_option("--seed", "Decides the split, the order, the augmentation and the random weights.")
@_option("--device", "cpu, cuda, cuda:N or mps; auto takes a GPU if there is one.", metavar="NAME")
@_option("--amp/--no-amp", "Use mixed precision.")
@_option("--amp-dtype", "Use mixed precision with this type.")
@_option("--workers", "Loading processes.  [default: 0 on a CPU, up to 4 on a GPU]", type=int)
@_option("--prefetch", "Batches that each worker loads ahead.")
@_option("--pin-memory/--no-pin-memory", "Load into pinned memory, on CUDA.")
@_option("--validate-every", "Iterations; 0 is never.  [default: every epoch]", type=int)
@_option("--plot-every", "Redraw a live plot every N iterations; 0 is no live plot.")
@_option("--final-plot/--no-final-plot", "Write one plot at the end.")
@_option("--verbose/--no-verbose", "Print a table of progress.")
@_option("--verbose-every", "Iterations between rows of the table.")
@_option(
    "-o --output",
    "The folder for the checkpoint and the plot.  [default: a new one in trainprof-models]",
    type=click.Path(file_okay=False, path_type=Path),
)
@_option("--checkpoint/--no-checkpoint", "Save a checkpoint at the end, and on Ctrl-C.")
@_option("--checkpoint-every", "Also save it every N iterations.")
@click.option(
    "--resume",
    is_flag=False,
    flag_value=_IN_OUTPUT,
    metavar="[CHECKPOINT]",
    help="Continue a run with its own options: this checkpoint, or the one in the -o folder.",
)
@click.pass_context
def command(context: click.Context, /, data: Path, preset: str | None, **options: Any) -> None:
    """Train on DATA: class folders, train/ and val/ folders of them, or a CSV for regression.

    \b
    trainprof train photos --preset light
    torchrun --nproc-per-node 2 -m trainprof.cli train photos --preset classic
    """
    from trainprof.trainer.console import format_score
    from trainprof.trainer.training import read_stored_options, train

    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    if given.get("resume") == _IN_OUTPUT:
        given["resume"] = True
    layers = [PRESETS[preset] if preset else {}, given]
    try:
        config = TrainConfig(data, **merge_options(*layers))
    except TrainerError as error:
        raise click.UsageError(str(error)) from error
    if config.resume:
        config = TrainConfig(data, **merge_options(read_stored_options(config), *layers))

    result = train(config)
    if os.environ.get("RANK", "0") != "0":
        return
    last = result.history[-1]
    metric = "RMSE" if last.validation_accuracy is None else "accuracy"
    score = f", validation {metric} {format_score(last)}" if format_score(last) else ""
    click.echo(
        f"Trained {last.iteration} iterations in {last.elapsed_seconds:.1f} s: "
        f"training loss {last.training_loss:.4f}{score}"
    )
    for label, path in (("Checkpoint", result.checkpoint), ("Plot", result.plot)):
        if path:
            click.echo(f"{label}: {path}")
