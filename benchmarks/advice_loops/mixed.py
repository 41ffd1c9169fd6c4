"""Loops that mix their causes, on other models and data. The predictions were checked on these."""

import gc
import http.client
import http.server
import multiprocessing
import time
import zlib

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

from .common import (
    FLOWERS,
    evaluate,
    fit,
    interval,
    load,
    make_convnet,
    make_perceptron,
    make_rows,
    photos,
)


def random_crops(fixes, scratch):
    """The ImageNet recipe in small, validated after every epoch."""
    from torchvision import datasets, transforms

    root, finish = photos(FLOWERS, fixes, scratch), transforms.ToTensor()
    crop = [transforms.RandomResizedCrop(48, (0.3, 1)), transforms.ColorJitter(0.2), finish]
    centre = [transforms.Resize(56), transforms.CenterCrop(48), finish]
    train = datasets.ImageFolder(root / "train", transforms.Compose(crop))
    val = datasets.ImageFolder(root / "val", transforms.Compose(centre))
    model, validation = make_convnet(32), load(val, 25, fixes)

    def after(iteration, _):
        if iteration % interval(fixes, "validate-less", 20) == 0:
            evaluate(model, validation)

    return fit(model, load(train, 25, fixes, shuffle=True), 60, after)


class Thumbnails(Dataset):
    def __init__(self, folder):
        self.names = sorted(folder.glob("*/*.jpg"))

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        image = Image.open(self.names[index]).convert("RGB").resize((40, 40), Image.BILINEAR)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, index // 100


def thumbnails(fixes, scratch):
    """A hand-written data set, and a new figure saved every few iterations."""
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    losses = []

    def draw():
        figure, axes = plt.subplots(figsize=(4, 3))
        axes.plot(losses)
        figure.savefig(scratch / "loss.png")
        plt.close(figure)

    def after(iteration, loss):
        losses.append(loss)
        if iteration % 6 == 0 and "plot-less" not in fixes:
            draw()

    dataset = Thumbnails(photos(FLOWERS, fixes, scratch) / "train")
    at_end = draw if "plot-less" in fixes else None
    return fit(make_convnet(48), load(dataset, 10, fixes, shuffle=True), 60, after, at_end)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(64, 5)

    def forward(self, x):
        return self.head(self.layers(x).mean(1))


def transformer(fixes, scratch):
    """Validates and saves together, with anomaly detection left on."""
    model, validation = Encoder(), DataLoader(make_rows(384, 32, 64), 32)

    def after(iteration, _):
        if iteration % interval(fixes, "validate-less", 5) == 0:
            evaluate(model, validation)
            torch.save(model.state_dict(), scratch / "best.pt")

    loader = DataLoader(make_rows(320, 32, 64), 16)
    with torch.autograd.set_detect_anomaly("anomaly-mode" not in fixes):
        return fit(model, loader, 60, after, optimizer=torch.optim.AdamW)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.head = nn.EmbeddingBag(60_000, 64, sparse=True), make_perceptron(64, 512)

    def forward(self, x):
        return self.head(self.items(x))


def recommender(fixes, scratch):
    """A large table saved often, a row printed every time, and a collection by hand."""
    model = Recommender()
    rows = torch.utils.data.TensorDataset(
        torch.randint(60_000, (2560, 20)), torch.randint(5, (2560,))
    )
    with open(scratch / "out.txt", "w") as out:

        def after(iteration, loss):
            if iteration % interval(fixes, "log-less", 1) == 0:
                print(iteration, loss, model.items.weight[:4], file=out, flush=True)
            if iteration % interval(fixes, "checkpoint-less", 5) == 0:
                torch.save(model, scratch / "whole.pt")
            if iteration % 50 == 0 and "gc-in-loop" not in fixes:
                gc.collect()

        return fit(model, DataLoader(rows, 128), 150, after)


class Packed(Dataset):
    def __init__(self):
        pixels = np.random.default_rng(0).integers(16, size=(32, 3, 96, 96), dtype=np.uint8)
        self.blobs = [zlib.compress(each.tobytes()) for each in pixels]

    def __len__(self):
        return 160

    def __getitem__(self, index):
        pixels = np.frombuffer(zlib.decompress(self.blobs[index % 32]), np.uint8)
        return torch.tensor(pixels).view(3, 96, 96)[:, ::3, ::3] / 16, index % 5


def packed(fixes, scratch):
    """Training and validation loaders whose workers restart for every pass."""
    model = make_convnet(32)
    train, val = (load(Packed(), size, fixes, num_workers=1) for size in (20, 40))

    def after(iteration, _):
        if iteration % interval(fixes, "validate-less", 16) == 0:
            evaluate(model, val)

    return fit(model, train, 64, after)


class Ledger(Dataset):
    def __init__(self, as_arrays):
        self.frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 3)), columns=[*"abc"])
        self.frame["kind"] = np.arange(1500) % 5
        self.arrays = (self.frame[[*"abc"]].to_numpy(), self.frame["kind"].to_numpy())
        self.as_arrays = as_arrays

    def __len__(self):
        return len(self.frame)

    def __getitem__(self, index):
        if self.as_arrays:
            features, kind = self.arrays[0][index], self.arrays[1][index]
        else:
            features = self.frame.loc[index, ["a", "b", "c"]].to_numpy(float)
            kind = self.frame.loc[index, "kind"]
        return features.astype(np.float32), kind


def ledger(fixes, scratch):
    loader = load(Ledger("slow-dataset" in fixes), 30, fixes)
    return fit(make_perceptron(3, 768, 3), loader, 80, optimizer=torch.optim.Adam)


class _Store(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.004)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(3 * 32 * 32))

    def log_message(self, *_):
        pass


class Objects(Dataset):
    def __init__(self, port, copy):
        self.port, self.copy = port, copy

    def __len__(self):
        return 160

    def __getitem__(self, index):
        if self.copy:
            data = self.copy.read_bytes()
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port)
            connection.request("GET", f"/{index}")
            data = connection.getresponse().read()
        return torch.tensor(np.frombuffer(data, np.uint8)).view(3, 32, 32).float(), index % 5


def object_store(fixes, scratch):
    """Each sample comes over HTTP, from a slow server on this machine."""
    copy = scratch / "object.bin"
    copy.write_bytes(bytes(3 * 32 * 32))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Store) as server:
        serving = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        serving.start()
        try:
            dataset = Objects(server.server_port, copy if "remote-data" in fixes else None)
            return fit(make_convnet(96), load(dataset, 4, fixes), 55)
        finally:
            serving.terminate()
            serving.join()


def regression(fixes, scratch):
    size = fixes.get("batch-size", {}).get("batch_size", 4)
    rows = torch.utils.data.TensorDataset(torch.randn(1024, 16), torch.randn(1024, 5))
    model, loss = make_perceptron(16, 128, 3), nn.functional.mse_loss
    return fit(model, DataLoader(rows, size), 4096 // size, optimizer=torch.optim.Adam, loss=loss)


def resolutions(fixes, scratch):
    """Images of a few widths, under torch.compile's default handling of shapes."""
    torch.compiler.reset()
    multiple = fixes.get("varying-shapes", {}).get("multiple", [1])[0]
    batches = [
        (nn.functional.pad(torch.randn(16, 3, 32, n), (0, -n % multiple)), torch.randint(5, (16,)))
        for n in (64, 48, 56, 40)
    ]
    compiled = torch.compile(make_convnet(24), backend="aot_eager")
    return fit(compiled, DataLoader(batches, batch_size=None), 80)


LOOPS = [
    random_crops,
    thumbnails,
    transformer,
    recommender,
    packed,
    ledger,
    object_store,
    regression,
    resolutions,
]
