"""Reading image files: one code path for training, statistics and `prepare`."""

from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import TrainerError

# Those that torchvision's ImageFolder takes, so that both see the same data set.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
OTHER_IMAGE_SUFFIXES = (".gif", ".jfif", ".avif", ".heic", ".heif", ".jp2")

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
            turn = _find_turn(stored)
            image = _convert_to_rgb(stored)
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            reason = "it is damaged, or in no format that Pillow knows"
        message = f"Cannot read the image {path}: {reason}. Replace or remove it."
        raise UnreadableImageError(message) from error
    upright = image if turn is None else image.transpose(turn)
    if not reduced:
        return upright, upright.size
    return upright, full_size if upright.size == image.size else (full_size[1], full_size[0])


def _find_turn(image: Image.Image) -> Image.Transpose | None:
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
