import shutil
from collections import Counter
from pathlib import Path

import pytest

from trainprof.trainer import TrainerError
from trainprof.trainer.data.catalog import scan_data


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


def fill_splits(root, *splits):
    return touch(root, *(f"{s}/{c}/{n}.jpg" for s in splits for c in ("cat", "dog") for n in "12"))


@pytest.mark.parametrize(
    "splits",
    [
        "training validation",
        "Training Testing",
        "seg_train seg_test seg_pred",
        "seg_train/seg_train seg_test/seg_test",
        "TrainSet DevSet TestSet",
        "trainset testset",
        "train2017 val2017 test2017",
        "1-train 2-val 3-test",
        "train val train_augmented",
        "train_b val_b val_a",
    ],
)
def test_splits_are_known_by_the_words_in_their_names(tmp_path, capsys, splits):
    training, validation, *unused = splits.split()
    catalog = scan_data(fill_splits(tmp_path, *splits.split()))
    assert catalog.outputs == ("cat", "dog")
    assert catalog.training.root == tmp_path / training
    assert catalog.validation.root == tmp_path / validation
    assert capsys.readouterr().err.partition("Not used: ")[2].strip(".\n") == "".join(unused)


@pytest.mark.parametrize("splits", ["A B", "fold1 fold2 fold3", "test val", "train_a train_b"])
def test_splits_whose_roles_are_unclear_are_not_learnt_as_classes(tmp_path, splits):
    with pytest.raises(TrainerError, match=f"{', '.join(splits.split())} look like splits"):
        scan_data(fill_splits(tmp_path, *splits.split()))


def test_whatever_a_train_folder_holds_are_the_classes(tmp_path):
    fill_splits(tmp_path / "train", "day", "night")
    assert scan_data(tmp_path).outputs == scan_data(tmp_path / "train").outputs == ("day", "night")


@pytest.mark.parametrize(
    "folders",
    ["bus train", "freight_train test_tube", "bullet_train/old bus", "cat/images dog/images"],
)
def test_classes_are_not_taken_for_splits(tmp_path, folders):
    catalog = scan_data(touch(tmp_path, *(f"{folder}/1.jpg" for folder in folders.split())))
    assert list(catalog.outputs) == [folder.split("/")[0] for folder in folders.split()]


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
        (["train_images/1.jpg", "test_images/2.jpg"], "train_images has 0 subfolders"),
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
