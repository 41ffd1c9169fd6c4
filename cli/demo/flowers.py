"""Downloads the tf_flowers photos once, into the user's cache."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from trainprof.profiler.errors import ProfilerError

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str
    folder: str  # the archive's top folder


# 3,670 photos from Flickr, CC BY 2.0. The archive's LICENSE.txt credits each photographer.
FLOWERS = Archive(
    "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz",
    "4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c",
    "flower_photos",
)


def fetch_photos(archive: Archive, cache: Path) -> Path:
    """The unpacked folder. It appears only once it is whole."""
    photos = cache / archive.folder
    if photos.is_dir():
        return photos
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache) as scratch:
            packed = Path(scratch, "archive")
            if _download(archive.url, packed) != archive.sha256:
                raise ProfilerError(
                    f"The download of {archive.url} has the wrong checksum, so it was cut short "
                    "or changed. Try again, or give a folder of images with --data."
                )
            _unpack(packed, archive.folder)
            Path(scratch, archive.folder).rename(photos)
    except (OSError, http.client.HTTPException, tarfile.TarError) as error:
        raise ProfilerError(
            f"Cannot download {archive.url} to {cache}: {getattr(error, 'reason', error)}. "
            "Drop --flowers to use generated photos, or give a folder of images with --data."
        ) from error
    return photos


def _download(url: str, path: Path) -> str:
    digest = hashlib.sha256()
    columns = ("Downloading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        Progress(*columns, console=Console(stderr=True), transient=True) as progress,
    ):
        task = progress.add_task("", total=response.length)
        while chunk := response.read(_CHUNK_BYTES):
            digest.update(chunk)
            progress.advance(task, file.write(chunk))
    return digest.hexdigest()


def _unpack(packed: Path, folder: str) -> None:
    """Extract the plain files inside `folder`, and nothing else, beside the archive."""
    with tarfile.open(packed) as archive:
        for member in archive:
            parts = PurePosixPath(member.name).parts
            is_wanted = member.isfile() and parts[0] == folder and ".." not in parts
            if is_wanted and (source := archive.extractfile(member)):
                target = packed.parent.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(source, file)
