"""A generated data set of photo-sized JPEGs, for trying the trainer without a download."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from ..files import count_cores, make_folder, map_in_threads, replace_atomically

# Each class's hue (0 to 1) and number of petals.
_FLOWERS = {
    "aster": (0.76, 12),
    "buttercup": (0.15, 5),
    "cornflower": (0.58, 8),
    "peony": (0.89, 6),
    "poppy": (0.01, 4),
}
_SKETCH_SCALE = 4  # Drawn small and enlarged, which is quick and softens edges as a lens does.


def generate_photos(
    folder: str | Path,
    *,
    images_per_class: int = 40,
    width: int = 1280,
    height: int = 960,
    seed: int = 0,
) -> Path:
    """Fill `folder` with five class folders of flowers, which differ in colour and shape.

    The pictures have sensor-like grain, so that they take as long to decode as real photos.
    """
    folder = Path(folder)
    noise = np.random.default_rng(seed).integers(0, 20, (height, width), dtype=np.uint8)
    grain = Image.fromarray(noise).convert("RGB")

    def write_photo(job: tuple[int, str, int]) -> None:
        label, name, number = job
        random = np.random.default_rng([seed, label, number])
        sketch = _draw_sketch(width // _SKETCH_SCALE, height // _SKETCH_SCALE, name, random)
        photo = ImageChops.add(sketch.resize(grain.size, Image.Resampling.BILINEAR), grain)
        with replace_atomically(folder / name / f"{number:04}.jpg") as partial:
            photo.save(partial, "JPEG", quality=90)

    for name in _FLOWERS:
        make_folder(folder / name)
    jobs = [
        (*flower, number) for flower in enumerate(_FLOWERS) for number in range(images_per_class)
    ]
    list(map_in_threads(write_photo, jobs, count_cores()))
    return folder


def _draw_sketch(width: int, height: int, name: str, random: np.random.Generator) -> Image.Image:
    foliage = random.integers((10, 40, 10), (90, 140, 70), (9, 12, 3), dtype=np.uint8)
    sketch = Image.fromarray(foliage).resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(sketch)
    hue, petals = _FLOWERS[name]
    angles = np.linspace(0, 2 * np.pi, 240)
    for _ in range(random.integers(2, 5)):
        x, y = random.uniform(0.15, 0.85, 2) * (width, height)
        radius = random.uniform(0.18, 0.36) * min(width, height)
        radii = radius * (0.45 + 0.55 * np.abs(np.sin(petals * angles / 2 + random.uniform(0, 3))))
        outline = np.column_stack([x + radii * np.cos(angles), y + radii * np.sin(angles)])
        shade = colorsys.hsv_to_rgb(random.normal(hue, 0.02) % 1, *random.uniform(0.6, 0.92, 2))
        draw.polygon(outline.ravel().tolist(), fill=tuple(int(255 * part) for part in shade))
        centre = radius / 5
        draw.ellipse((x - centre, y - centre, x + centre, y + centre), fill=(90, 60, 20))
    return sketch
