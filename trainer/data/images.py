"""Finding and reading image files, in one way for training, statistics and `prepare`."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from ..console import list_some, notify
from ..errors import TrainerError

# Those that torchvision's ImageFolder takes, so that both see the same data set.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
OTHER_IMAGE_SUFFIXES = (".gif", ".jfif", ".avif", ".heic", ".heif", ".jp2")
_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}

_UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(TrainerError):
    """One file is at fault, so work on the others can go on."""

    @classmethod
    def of(cls, path: str | Path, reason: object) -> "UnreadableImageError":
        return cls(f"Cannot read the image {path}: {reason}. Replace or remove it.")


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """Return the sorted names of subfolders and of files, less hidden and system files."""
    try:
        with os.scandir(folder) as entries:
            kept = [
                (entry.name, entry.is_dir())
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
            ]
    except OSError as error:
        raise TrainerError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    kept.sort()
    return [name for name, is_dir in kept if is_dir], [name for name, is_dir in kept if not is_dir]


def walk_folder(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with its file names. Links are followed, unless they form a loop."""
    real = folder.resolve()
    if real not in ancestors:
        subfolders, names = list_folder(folder)
        yield folder, names
        for name in subfolders:
            yield from walk_folder(folder / name, (*ancestors, real))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(folder: Path) -> list[Path]:
    """Return the images under `folder`, in the order of torchvision's ImageFolder."""
    listing = sorted(walk_folder(folder), key=lambda entry: str(entry[0]))
    paths = [parent / name for parent, names in listing for name in names]
    if others := [path for path in paths if path.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        notify(f"Left out for their format (convert them to JPEG or PNG): {list_some(others)}")
    return [path for path in paths if is_image(path.name)]


def load_image(path: str | Path) -> Image.Image:
    """Decode a file as an upright 8-bit RGB image."""
    return _decode(path, None)[0]


def load_resized(
    path: str | Path, size: int, *, keep_aspect: bool = False, exact: bool = True
) -> Image.Image:
    """Give the pixels of torchvision's `Resize((size, size))`, or of `Resize(size)`.

    Unless `exact`, a large JPEG is decoded at a reduced scale, which is several times faster. That
    stays at twice `size` or more, so little is lost.
    """
    image, (width, height) = _decode(path, None if exact else 2 * size)
    if not keep_aspect:
        shape = size, size
    elif width <= height:
        shape = size, int(size * height / width)
    else:
        shape = int(size * width / height), size
    return image.resize(shape, Image.Resampling.BILINEAR)


def _decode(path: str | Path, least_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Return the image, and the upright width and height that it has at full scale."""
    try:
        with open(path, "rb") as file:
            stored = Image.open(file)
            full_size = stored.size
            reduced = least_side is not None and stored.draft(None, (least_side, least_side))
            stored.load()
            transpose = _find_transpose(stored)
            image = _convert_to_rgb(stored)
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            reason = "it is damaged, or in no format that Pillow knows"
        raise UnreadableImageError.of(path, reason) from error
    upright = image if transpose is None else image.transpose(transpose)
    if not reduced:
        return upright, upright.size
    return upright, full_size if upright.size == image.size else (full_size[1], full_size[0])


def _find_transpose(image: Image.Image) -> Image.Transpose | None:
    # Not ImageOps.exif_transpose: it also rewrites the metadata, and fails on some cameras' tags.
    try:
        return _UPRIGHT_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata is no reason to refuse good pixels.
        return None


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range, so save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        # A plain conversion clips 16-bit values at 255, and leaves a white picture.
        image = image.convert("I").point(lambda value: value * (1 / 256))
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns on the direct way if there is transparency.
    return image if image.mode == "RGB" else image.convert("RGB")
