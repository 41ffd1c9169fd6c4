"""The reference trainer, by its hook and from outside. benchmarks/hook.py compares their shares."""

import msgspec
from helpers import QUICK, TRAINPROF, profile_command

from trainprof.profiler import ProfilerHook
from trainprof.trainer import TrainConfig, train
from trainprof.trainer.data.synthetic import generate_photos

OPTIONS = {"size": 32, "batch_size": 4, "iterations": 12, "workers": 0, "validate_every": 3}
OPTIONS |= {"plot_every": 4, "checkpoint_every": 6, "verbose_every": 2, "model": "squeezenet1_1"}


def count_occurrences(window):
    return {name: phase["occurrences"] for name, phase in window["phases"].items()}


def test_the_hook_and_the_launcher_see_the_same_phases(tmp_path):
    data = generate_photos(tmp_path / "photos", images_per_class=5, width=64, height=48)
    hook = ProfilerHook(tmp_path / "hooked", window="2:8", stop=True, trace=False)
    train(TrainConfig(data, output=tmp_path / "model", **OPTIONS), hooks=[hook])
    hooked = msgspec.to_builtins(hook.profile.report)
    assert (hooked["iterations"], hooked["complete"]) == (8, True)

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    wrapped = profile_command(
        tmp_path, ["--", TRAINPROF, "train", data, *flags], (*QUICK, "--stop")
    )
    expected = {"data": 6, "compute": 6, "validation": 2, "plotting": 2, "checkpoint": 1}
    assert count_occurrences(hooked["window"]) == count_occurrences(wrapped.report["window"])
    assert count_occurrences(hooked["window"]).items() >= expected.items()
    assert wrapped.report["lines"]["compute"]
