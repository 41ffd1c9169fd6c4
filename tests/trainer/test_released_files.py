"""What the released trainer wrote is still resumed from and reused."""

import json
import lzma
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

from trainprof.cli import main
from trainprof.trainer import Progress, prepare
from trainprof.trainer.data import statistics

RELEASED = Path(__file__).parents[1] / "fixtures/trainer-format-1"


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("name", "data"), [("classifier", "photos"), ("regression", "photos.csv")])
def test_a_checkpoint_goes_on_as_the_unbroken_run_did(name, data):
    Path("old.pt").write_bytes(lzma.decompress((RELEASED / f"{name}.pt.xz").read_bytes()))
    flags = ["--resume", "old.pt", "--iterations", "6", "--device", "cpu", "-o", "out"]
    result = CliRunner().invoke(main, ["train", str(RELEASED / data), *flags])
    assert result.exit_code == 0, result.output
    history = [Progress(*fields) for fields in torch.load("out/checkpoint.pt")["history"]]
    losses = json.loads((RELEASED / "losses.json").read_text())[name]
    assert [progress.training_loss for progress in history] == pytest.approx(losses, rel=1e-3)


def test_cached_statistics_are_reused(monkeypatch):
    shutil.copytree(RELEASED / "cache", "cache")
    # A file's change time cannot be set. These files do not exist, so measuring them would fail.
    stat = SimpleNamespace(st_size=100, st_mtime_ns=2, st_ctime_ns=3)
    monkeypatch.setattr(statistics, "os", SimpleNamespace(**vars(os) | {"stat": lambda _: stat}))
    scale = statistics.measure_images(["/photos/cat/0.png", "/photos/dog/1.png"], 4)
    assert scale.mean == pytest.approx((0.528922, 0.603309, 0.446691), abs=1e-6)
    assert scale.std == pytest.approx((0.305213, 0.265362, 0.296066), abs=1e-6)


def test_a_prepared_folder_is_only_completed():
    photos = shutil.copytree(RELEASED / "photos", Path("photos")).resolve()
    for path in photos.rglob("*.png"):
        os.utime(path, (1e9, 1e9))
    journal = shutil.copytree(RELEASED / "prepared", Path("out")) / ".trainprof-prepare.jsonl"
    journal.write_text(journal.read_text().replace('"SOURCE"', json.dumps(str(photos))))
    Path("out/cat/0.png").unlink()
    result = prepare(photos, output="out", size=2)
    assert (result.written, result.up_to_date) == (1, 9)
