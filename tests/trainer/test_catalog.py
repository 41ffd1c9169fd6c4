import shutil
from collections import Counter
from pathlib import Path

import pytest

from trainprof.trainer import TrainerError
from trainprof.trainer.catalog import scan_data


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def list_names(split):
    return {(Path(path).name, label) for path, label in split.samples}


def test_each_class_is_split_80_20_by_seed(tmp_path):
    touch(tmp_path, *(f"a/{n}.jpg" for n in range(50)), *(f"b/{n}.jpg" for n in range(10)))
    catalog = scan_data(tmp_path, seed=1)
    assert Counter(label for _, label in catalog.training.samples) == {0: 40, 1: 8}
    assert Counter(label for _, label in catalog.validation.samples) == {0: 10, 1: 2}
    assert not list_names(catalog.training) & list_names(catalog.validation)
    assert scan_data(tmp_path, seed=1) == catalog
    assert scan_data(tmp_path, seed=2) != catalog


def test_removing_a_file_moves_no_training_image_into_validation(tmp_path):
    touch(tmp_path, *(f"{name}/{n}.jpg" for name in "ab" for n in range(50)))
    before = scan_data(tmp_path)
    Path(before.training.samples[0][0]).unlink()
    assert scan_data(tmp_path).validation == before.validation


def test_strays_are_ignored(ordinary_files, capsys):
    touch(ordinary_files, "été/._IMG 1.JPG", ".ipynb_checkpoints/a.jpg", "__MACOSX/a.jpg")
    touch(ordinary_files, "été/phone.HEIC")
    (ordinary_files / "été/loop").symlink_to(ordinary_files / "été")
    catalog = scan_data(ordinary_files)
    assert catalog.outputs == ("red roses", "été")
    assert len(catalog.training.samples) + len(catalog.validation.samples) == 10
    assert "phone.HEIC" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["val", "Validation", "test"])
def test_a_given_split_keeps_labels_when_validation_lacks_a_class(tmp_path, name):
    catalog = scan_data(touch(tmp_path, "train/a/1.jpg", "train/b/2.jpg", f"{name}/b/3.jpg"))
    assert list_names(catalog.training) == {("1.jpg", 0), ("2.jpg", 1)}
    assert list_names(catalog.validation) == {("3.jpg", 1)}


def test_train_can_be_a_class(tmp_path):
    assert scan_data(touch(tmp_path, "bus/1.jpg", "train/1.jpg")).outputs == ("bus", "train")


def test_a_test_folder_without_labels_is_left_alone(tmp_path):
    touch(tmp_path, "train/a/1.jpg", "train/a/2.jpg", "train/b/3.jpg", "test/4.jpg")
    catalog = scan_data(tmp_path)
    assert (catalog.outputs, len(catalog.validation.samples)) == (("a", "b"), 1)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.jpg", "tulips/notes.txt"], "Empty class.*tulips"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/.keep"], "Empty class.*val/a"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/c/1.jpg"], "no class to match.*val/c"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/1.jpg"], "val needs a folder for each class"),
        (["a/1.jpg"], "two classes"),
        (["1.jpg", "labels.csv"], "give the CSV itself.*labels.csv"),
    ],
)
def test_a_faulty_layout_is_explained(tmp_path, names, message):
    with pytest.raises(TrainerError, match=message):
        scan_data(touch(tmp_path, *names))


def test_the_split_survives_a_move(photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert list_names(scan_data(moved).validation) == list_names(scan_data(photos).validation)
