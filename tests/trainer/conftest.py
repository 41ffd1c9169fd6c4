import numpy as np
import pytest
from PIL import ExifTags, Image

from trainprof.trainer import TrainConfig
from trainprof.trainer.data.synthetic import generate_photos


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("DISPLAY", raising=False)


@pytest.fixture
def one_thread():
    """Tiny models gain nothing from threads, and crawl with them on a loaded machine."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Five classes of five images, which split into 20 and 5. Not to be changed."""
    folder = tmp_path_factory.mktemp("photos")
    return generate_photos(folder, images_per_class=5, width=96, height=64)


@pytest.fixture(scope="session")
def resnet_weights(tmp_path_factory):
    import torch
    import torchvision

    path = tmp_path_factory.mktemp("weights") / "resnet18.pth"
    torch.manual_seed(1)
    torch.save(torchvision.models.resnet18().state_dict(), path)
    return path


@pytest.fixture
def configure(photos, one_thread):
    """Make the configuration of a quick run, with five iterations to an epoch."""

    def make(data=photos, **options):
        quick = {
            "model": "squeezenet1_1",
            "size": 32,
            "batch_size": 4,
            "iterations": 3,
            "learning_rate": 0.001,
            "device": "cpu",
            "verbose": False,
        }
        return TrainConfig(data, **quick | options)

    return make


@pytest.fixture
def write_image():
    def write(path, size=(40, 30), mode="RGB", seed=0, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).convert(mode).save(path, **options)
        return path

    return write


@pytest.fixture
def ordinary_files(tmp_path, write_image):
    """Two classes with the files that real folders hold: 10 images, and strays."""
    root = tmp_path / "mes photos"
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    write_image(root / "été/IMG 1.JPG", (400, 300), seed=1)
    write_image(root / "été/alpha.png", mode="RGBA", seed=2)
    write_image(root / "été/grey.jpeg", mode="L", seed=3)
    write_image(root / "été/print.jpg", mode="CMYK", seed=4)
    write_image(root / "été/more/turned.jpg", (400, 300), seed=5, exif=turned)
    write_image(root / "red roses/a.jpg", seed=6)
    write_image(root / "red roses/a.png", seed=7)
    write_image(root / "red roses/palette.png", mode="P", seed=8, transparency=bytes(range(9)))
    write_image(root / "red roses/scan.tif", (25, 61), seed=9)
    write_image(root / "red roses/web.webp", seed=10)
    for stray in (".DS_Store", "LICENSE.txt", "été/.DS_Store", "été/notes.txt", "été/Thumbs.db"):
        (root / stray).write_text("stray")
    return root
