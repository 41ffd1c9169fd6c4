"""`trainprof train`: the reference trainer."""

import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainprof.trainer.config import CHOICES, DEFAULT_EPOCHS, PRESETS, TrainConfig, merge_options
from trainprof.trainer.errors import TrainerError

from .options import Decorator, combine

_IN_OUTPUT = ""  # The value of a bare --resume.

# Each of these options takes its default and its choices from the TrainConfig field of its name.
_HELP = {
    "--model": "Train this torchvision classifier, with a new last layer.",
    "--weights": "Start from these weights: a torchvision name such as DEFAULT, a file, or a "
    "Hugging Face id. The default, none, gives random weights.",
    "--freeze/--no-freeze": "Train only the new last layer. Pretrained batch-norm statistics stay "
    "fixed too.",
    "--size": "Resize images to N x N pixels.",
    "--augment/--no-augment": "Flip training images left to right at random, and shift them by up "
    "to 13% of their size.",
    "--normalize": "Choose the mean and standard deviation for images. With auto, they are those "
    "that the weights expect, or the data's own for random weights. The data's are measured once, "
    "and cached in ~/.cache/trainprof/statistics or under $XDG_CACHE_HOME.",
    "--target targets": "Give this once for each column of a CSV to predict. The default is the "
    "one numeric column.",
    "--decimal": "Read a CSV's numbers with this decimal mark.",
    "--batch-size": "Put N images in each process's batch, or fewer if the data is smaller.",
    "--accumulate": "Make one weight update from N batches. An epoch leaves out the images that "
    "would not fill its last update.",
    "--iterations": "Stop after N weight updates, counted from the first start.",
    "--epochs": f"Stop after N epochs. The default is {DEFAULT_EPOCHS}.",
    "--optimizer": "Update the weights with this optimizer.",
    "--learning-rate --lr learning_rate": "Start at this learning rate.",
    "--momentum": "Use this momentum with sgd.",
    "--weight-decay": "Pull the weights towards zero by this factor.",
    "--schedule": "Keep the learning rate constant, or let it fall towards 0 along a cosine.",
    "--seed": "Seed the split, the order, the augmentation and the random weights.",
    "--device": "Train on cpu, cuda, cuda:N or mps. With auto, a GPU is used if there is one.",
    "--amp/--no-amp": "Use mixed precision: bfloat16, or float16 with loss scaling on GPUs before "
    "Ampere.",
    "--amp-dtype": "Use mixed precision with this type.",
    "--workers": "Load images in N processes, which does not change the result. The default is 0 "
    "on a CPU, and up to 4 on a GPU.",
    "--prefetch": "Let each worker load N batches ahead.",
    "--pin-memory/--no-pin-memory": "Load batches into pinned memory, on CUDA.",
    "--validate-every": "Validate every N iterations and at the last, or never if N is 0. The "
    "default is every epoch.",
    "--plot-every": "Redraw a live plot every N iterations, or never if N is 0. It is a window if "
    "there is a display, and progress.png otherwise.",
    "--final-plot/--no-final-plot": "Write progress.png once, at the end.",
    "--verbose/--no-verbose": "Print a table of progress.",
    "--verbose-every": "Print a row every N iterations. The first, the last and each validation "
    "get a row too.",
    "-o --output": "Write the checkpoint and the plot to this folder. The default is a new one in "
    "trainprof-models.",
    "--checkpoint/--no-checkpoint": "Save checkpoint.pt at the end, and on Ctrl-C. An earlier "
    "run's becomes checkpoint.1.pt.",
    "--checkpoint-every": "Also save the checkpoint every N iterations, unless N is 0.",
}
_SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {"type": click.Choice(choices)} for name, choices in CHOICES.items()},
    **{name: {"type": int} for name in ("iterations", "epochs", "workers", "validate_every")},
    **{name: {"metavar": "NAME"} for name in ("model", "weights", "device")},
    "targets": {"multiple": True, "metavar": "NAME"},
    "output": {"type": click.Path(file_okay=False, path_type=Path), "metavar": "DIR"},
}


def config_option(flags: str) -> Decorator:
    name = flags.split()[-1].split("/")[0].removeprefix("--").replace("-", "_")
    default, settings = getattr(TrainConfig, name), _SETTINGS.get(name, {})
    if type(default) is int or settings.get("type") is int:
        settings = settings | {"metavar": "N"}
    return click.option(
        *flags.split(), default=default, show_default=True, help=_HELP[flags], **settings
    )


@click.command("train", short_help="Train an image classifier or regression.")
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    help="Start from this recipe. Other flags override it.",
)
@combine(*map(config_option, _HELP))
@click.option(
    "--resume",
    is_flag=False,
    flag_value=_IN_OUTPUT,
    metavar="[CHECKPOINT]",
    help="Continue from this checkpoint, or from the one in the -o folder. The run keeps its "
    "options, except those for the device and for loading.",
)
@click.pass_context
def command(context: click.Context, /, data: Path, preset: str | None, **options: Any) -> None:
    """Train on DATA: class folders, train/ and val/ folders of them, or a CSV for regression.

    A split is known by a word in its folder's name, as in Training or seg_val. The words for
    validation are val, valid, validation, dev, eval, evaluation, holdout, test and testing, in
    order of preference. Without such a folder, 20% of the images are held out.

    Under torchrun, only rank 0 prints and writes, and to resume, every rank must be able to read
    the checkpoint.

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
