import os

import numpy as np
import pytest

from trainprof.trainer.data import statistics
from trainprof.trainer.data.images import load_resized
from trainprof.trainer.data.statistics import Scale, measure_images, measure_targets


@pytest.fixture
def paths(tmp_path, write_image):
    return [str(write_image(tmp_path / f"{seed}.bmp", seed=seed)) for seed in range(3)]


def test_the_values_are_those_of_the_resized_pixels(paths):
    pixels = np.array([load_resized(path, 8) for path in paths]).reshape(-1, 3) / 255
    scale = measure_images(paths, 8)
    assert scale.mean == pytest.approx(pixels.mean(axis=0))
    assert scale.std == pytest.approx(pixels.std(axis=0))


def test_a_second_start_reads_no_image(paths, monkeypatch):
    first = measure_images(paths, 8)
    monkeypatch.delattr(statistics, "load_resized")
    assert measure_images(paths, 8) == first


def test_other_files_or_another_size_are_measured_again(paths):
    assert (
        len({measure_images(paths, 8), measure_images(paths, 4), measure_images(paths[1:], 8)}) == 3
    )


def test_new_content_is_noticed_despite_the_same_size_and_date(paths, tmp_path, write_image):
    before, stat = measure_images(paths, 8), os.stat(paths[0])
    while os.stat(paths[0]).st_ctime_ns == stat.st_ctime_ns:  # File clocks tick coarsely.
        write_image(tmp_path / "0.bmp", seed=9)
        os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert os.stat(paths[0]).st_size == stat.st_size
    assert measure_images(paths, 8) != before


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 0, "mean": [0,0,0], "std": [1,1,1]}'])
def test_a_damaged_or_foreign_entry_is_replaced(paths, tmp_path, text):
    first = measure_images(paths, 8)
    (entry,) = (tmp_path / "cache").rglob("*.json")
    entry.write_text(text)
    assert measure_images(paths, 8) == first


def test_a_cache_that_cannot_be_written_costs_only_a_notice(paths, tmp_path, capsys):
    (tmp_path / "cache").touch()
    assert len(measure_images(paths, 8).mean) == 3
    assert "XDG_CACHE_HOME" in capsys.readouterr().err


def test_a_constant_is_not_divided_by_zero():
    assert measure_targets([(0.0, 1.0), (0.0, 5.0)]) == Scale((0.0, 3.0), (1.0, 2.0))
