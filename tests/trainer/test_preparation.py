import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from trainprof.trainer import TrainerError, prepare
from trainprof.trainer.data import preparation
from trainprof.trainer.data.catalog import scan_data
from trainprof.trainer.data.images import load_image

OUT = Path("out")


def read_tree(root):
    files = [path for path in root.rglob("*") if path.is_file()]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def assert_same_samples(original, prepared, resize, tolerance=0):
    transform = transforms.Compose([resize, transforms.PILToTensor()])
    before = ImageFolder(original, transform, loader=load_image)
    after = ImageFolder(prepared, transform)
    assert (after.classes, after.targets) == (before.classes, before.targets)
    for index, (path, _) in enumerate(after.samples):
        assert Image.open(path).size == before[index][0].shape[:0:-1]
        assert (after[index][0].float() - before[index][0]).abs().mean() <= tolerance


@pytest.mark.parametrize("keep_aspect", [False, True])
@pytest.mark.parametrize("lossless", [False, True])
def test_image_folder_gives_the_tensors_resized_at_load_time(ordinary_files, lossless, keep_aspect):
    originals = read_tree(ordinary_files)
    result = prepare(
        ordinary_files, output=OUT, size=48, lossless=lossless, keep_aspect=keep_aspect
    )
    resize = transforms.Resize(48 if keep_aspect else (48, 48))
    assert_same_samples(ordinary_files, OUT, resize, tolerance=0 if lossless else 4)
    assert (result.data, result.written, result.up_to_date) == (OUT, 10, 0)
    assert (OUT / "LICENSE.txt").read_text() == "stray"
    assert read_tree(ordinary_files) == originals


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.jpg", "b.png"], ["a.png", "b.png"]),
        (["a.jpg", "a.png"], ["a.jpg.png", "a.png"]),
        (["A.JPG", "a.jpg"], ["A.JPG", "a.jpg"]),
        (["a.jpg", "a.k.jpg"], ["a.jpg.png", "a.k.jpg.png"]),
        (["a.jpg", "a.jpg.png", "a.png"], ["a.jpg", "a.jpg.png", "a.png"]),
    ],
)
def test_new_names_never_collide_or_reorder(tmp_path, write_image, names, expected):
    for seed, name in enumerate(names):
        write_image(tmp_path / "data/cats" / name, seed=seed)
    prepare("data", output=OUT, size=16, lossless=True)
    assert sorted(read_tree(OUT / "cats")) == expected
    assert_same_samples("data", OUT, transforms.Resize((16, 16)))


def test_without_a_size_files_are_copied(photos):
    prepare(photos, output=OUT)
    copies = {name: data for name, data in read_tree(OUT).items() if not name.startswith(".")}
    assert copies == read_tree(photos)


def test_an_interrupted_run_is_refused_for_training_and_then_resumed(photos, monkeypatch):
    load = preparation.load_resized

    def interrupt(path, *args, **options):
        if path.parent.name == "cornflower":
            raise KeyboardInterrupt
        return load(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(preparation, "load_resized", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepare(photos, output=OUT, size=16)
    with pytest.raises(TrainerError, match="only partly prepared"):
        scan_data(OUT)

    # What a kill would also leave: half a file, and half a line of the journal.
    (OUT / "peony/.1.trainprof-partial").touch()
    with (OUT / ".trainprof-prepare.jsonl").open("a") as journal:
        journal.write('["peony/00')
    result = prepare(photos, output=OUT, size=16)
    assert (result.written, result.up_to_date) == (15, 10)
    prepare(photos, output="whole", size=16)
    assert read_tree(OUT) == read_tree(Path("whole"))


def test_a_second_run_follows_changes(photos, write_image):
    data = shutil.copytree(photos, Path("data"))
    prepare(data, output=OUT, size=16)
    write_image(data / "aster/0000.jpg")
    shutil.rmtree(data / "poppy")
    (OUT / "peony/0001.jpg").write_bytes(b"")
    (OUT / "mine.txt").touch()
    result = prepare(data, output=OUT, size=16)
    assert (result.written, result.up_to_date) == (2, 18)
    assert_same_samples(data, OUT, transforms.Resize((16, 16)), tolerance=8)

    write_image(OUT / "poppy/0000.jpg")
    prepare(data, output=OUT, size=16)
    assert {"mine.txt", "poppy/0000.jpg"} <= read_tree(OUT).keys()


def test_corrupt_images_and_empty_classes_are_named_and_the_rest_is_kept(ordinary_files, capsys):
    (ordinary_files / "été/broken.jpg").write_text("no image")
    (ordinary_files / "été/link.jpg").symlink_to("gone.jpg")
    (ordinary_files / "tulips").mkdir()
    with pytest.raises(TrainerError, match=r"(?s)2 of 14 files.*broken\.jpg.*link\.jpg"):
        prepare(ordinary_files, output=OUT, size=16)
    assert "tulips" in capsys.readouterr().err
    assert len(ImageFolder(OUT, allow_empty=True)) == 10


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("data", "is inside data"),
        ("data/small", "is inside data"),
        ("link/small", "is inside data"),
        ("elsewhere/small", "is inside data"),
        (".", "holds the originals"),
        ("taken", "already holds other files"),
        ("done", "prepared with size 8, not 16"),
        ("taken/thesis.txt/out", "Cannot write"),
    ],
)
def test_nothing_that_exists_is_overwritten(tmp_path, write_image, output, message):
    write_image(tmp_path / "data/cats/a.jpg")
    Path("link").symlink_to("data")
    Path("data/dogs").symlink_to(write_image(tmp_path / "elsewhere/b.jpg").parent)
    Path("taken").mkdir()
    Path("taken/thesis.txt").write_text("mine")
    prepare("data", output="done", size=8)
    before = read_tree(tmp_path)
    with pytest.raises(TrainerError, match=message):
        prepare("data", output=output, size=16)
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("place", [".", "labels"])
def test_a_csv_keeps_its_rows_and_its_split(tmp_path, write_image, place):
    up = "" if place == "." else "..\\"
    rows = ["Harvest", "image;mass;note"]
    for number in range(10):
        write_image(tmp_path / f"img/{number % 2}/é {number}.jpg", seed=number)
        rows.append(f"{up}img\\{number % 2}\\é {number}.jpg;{number},5;ripe")
    sheet = Path(place, "data.csv")
    sheet.parent.mkdir(exist_ok=True)
    sheet.write_text("\r\n".join(rows), encoding="utf-8-sig")

    result = prepare(sheet, output=OUT, size=16, lossless=True)
    first = ("img/" if place == "." else "") + "0/é 0.png;0,5;ripe"
    assert result.data.read_text(encoding="utf-8").splitlines()[:3] == [*rows[:2], first]
    before, after = scan_data(sheet).training.samples, scan_data(result.data).training.samples
    for (old, old_target), (new, new_target) in zip(before, after, strict=True):
        assert old_target == new_target
        assert Path(new).is_relative_to(OUT.resolve())
        assert np.array_equal(transforms.Resize((16, 16))(load_image(old)), load_image(new))


def test_training_on_lossless_data_is_the_same_run(ordinary_files, configure):
    from trainprof.trainer import train

    prepare(ordinary_files, output=OUT, size=32, lossless=True)
    before, after = (train(configure(data, checkpoint=False)) for data in (ordinary_files, OUT))
    torch.testing.assert_close(before.model.state_dict(), after.model.state_dict(), rtol=0, atol=0)
    assert before.history[-1].validation_loss == after.history[-1].validation_loss
