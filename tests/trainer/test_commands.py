import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from trainprof.cli import main
from trainprof.cli.train import command
from trainprof.trainer import TrainConfig
from trainprof.trainer.config import merge_options

pytestmark = pytest.mark.usefixtures("one_thread")

WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, torchvision=None)
from trainprof.cli import main
main()
"""


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_without_torch(*arguments, **options):
    arguments = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]
    return subprocess.run(arguments, text=True, **options or {"capture_output": True})


def test_every_option_has_a_flag():
    names = {parameter.name for parameter in command.params}
    assert names == {field.name for field in fields(TrainConfig)} | {"preset"}


def test_the_classic_preset_is_the_classic_recipe():
    config = TrainConfig.from_preset("classic", "flowers")
    assert (config.model, config.weights) == ("resnet50", "timm/resnet50.a1_in1k")
    assert (config.size, config.batch_size, config.validate_every) == (224, 64, 10)
    assert (config.optimizer, config.learning_rate, config.momentum) == ("sgd", 0.0005, 0.9)
    assert config.plot_every == 1


def test_switching_off_overrides_the_option_that_would_switch_on():
    stored = {"amp_dtype": "float16", "checkpoint_every": 5}
    config = TrainConfig("data", **merge_options(stored, {"amp": False, "checkpoint": False}))
    assert (config.amp_dtype, config.checkpoint_every) == ("auto", 0)


def test_flags_override_a_preset_and_a_resume_remembers_them(photos):
    flags = "--model squeezenet1_1 --weights none --size 32 --epochs 1 --plot-every 0 --no-freeze"
    first = invoke("train", photos, "--preset", "light", *flags.split(), "-o", "out")
    assert "Trained 1 iterations" in first.output
    assert os.listdir("out") == ["checkpoint.pt"]

    second = invoke("train", photos, "-o", "out", "--resume", "--iterations", 3)
    assert "from iteration 1 of out/checkpoint.pt" in second.output
    stored = torch.load("out/checkpoint.pt")
    assert len(stored["history"]) == 3
    expected = {"batch_size": 16, "size": 32, "freeze": False, "weights": None, "epochs": None}
    assert expected.items() <= stored["options"].items()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--iterations 2 --epochs 2", 2, "not both"),
        ("--batch-size 0", 2, "--batch-size must be 1 or more, not 0"),
        ("--learning-rate nan", 2, "--learning-rate must be 0 or more"),
        ("--resume", 2, "--resume needs a checkpoint"),
        ("--model resnet", 1, "no classifier 'resnet'"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(photos, flags, status, message):
    result = invoke("train", photos, *flags.split())
    assert (result.exit_code, os.listdir()) == (status, [])
    assert message in result.output


def test_without_torch_prepare_works_and_train_says_what_to_install(photos):
    prepared = run_without_torch("prepare", photos, "--size", 16, "-o", "my photos")
    assert prepared.stdout.startswith("Resized 25 images")
    assert "trainprof train 'my photos' --size 16" in prepared.stderr
    refused = run_without_torch("train", photos)
    assert refused.returncode == 1
    assert refused.stderr.endswith("torch and torchvision: pip install torch torchvision\n")


def test_prepare_shows_a_progress_bar_on_a_terminal(photos, monkeypatch):
    pty = pytest.importorskip("pty")
    monkeypatch.setenv("TERM", "xterm")
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        run_without_torch("prepare", photos, "-o", "out", stderr=stderr, check=True)
        assert b"Preparing" in screen.read(4096)


def test_the_trainer_imports_neither_the_profiler_nor_anything_heavy_up_front():
    script = (
        "import sys, trainprof.trainer\n"
        "assert not {'torch', 'numpy', 'PIL', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    sources = (Path(__file__).parents[2] / "trainer").rglob("*.py")
    assert [path for path in sources if "profiler import" in path.read_text("utf-8")] == []
