import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from trainprof.trainer import TrainerError
from trainprof.trainer.data.images import load_image, load_resized


@pytest.mark.parametrize(
    ("name", "mode", "stored", "expected"),
    [
        ("a.png", "RGBA", (200, 100, 50, 128), (200, 100, 50)),
        ("a.png", "LA", (90, 255), (90, 90, 90)),
        ("a.png", "I;16", 0x8000, (128, 128, 128)),
        ("a.tif", "I;16B", 0x4040, (64, 64, 64)),
        ("a.jpg", "L", 90, (90, 90, 90)),
        ("a.jpg", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
    ],
)
def test_every_mode_loads_as_its_colour(tmp_path, name, mode, stored, expected):
    Image.new(mode, (8, 8), stored).save(tmp_path / name)
    assert load_image(tmp_path / name).getpixel((4, 4)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, write_image, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = write_image(tmp_path / f"a.{suffix}", (400, 300), exif=exif)
    with Image.open(path) as stored:
        assert np.array_equal(load_image(path), ImageOps.exif_transpose(stored))
    for exact in (True, False):
        resized = load_resized(path, 30, keep_aspect=True, exact=exact)
        assert resized.size == ((40, 30) if orientation < 5 else (30, 40))


@pytest.mark.parametrize("kept_bytes", [0, 20, 900])
def test_a_damaged_file_is_named(tmp_path, write_image, kept_bytes):
    path = write_image(tmp_path / "cut short.jpg", (400, 300))
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(TrainerError, match=r"cut short\.jpg.*Replace or remove"):
        load_image(path)
