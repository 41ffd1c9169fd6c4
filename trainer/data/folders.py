"""Finding files on disk: the contents of a folder, and a path that another system wrote."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..console import list_some, notify
from ..errors import TrainerError
from .images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES

_LITTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """Return the sorted names of subfolders and of files, less hidden ones and system litter."""
    try:
        with os.scandir(folder) as entries:
            kept = [
                (entry.name, entry.is_dir())
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _LITTER
            ]
    except OSError as error:
        raise TrainerError(f"Cannot list {folder}: {error.strerror}. Check its rights.") from error
    kept.sort()
    return [name for name, is_dir in kept if is_dir], [name for name, is_dir in kept if not is_dir]


def walk_folder(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with its file names. Links are followed, unless they form a loop."""
    real = folder.resolve()
    if real not in above:
        subfolders, names = list_folder(folder)
        yield folder, names
        for name in subfolders:
            yield from walk_folder(folder / name, (*above, real))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(folder: Path) -> list[Path]:
    """Return the images under `folder`, in the order of torchvision's ImageFolder."""
    listing = sorted(walk_folder(folder), key=lambda entry: str(entry[0]))
    paths = [parent / name for parent, names in listing for name in names]
    if others := [path for path in paths if path.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        notify(f"Left out for their format (convert them to JPEG or PNG): {list_some(others)}")
    return [path for path in paths if is_image(path.name)]


class Locator:
    """Finds the files that a CSV names, although it may have been written on Windows or a Mac."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._origins: dict[Path, str] = {}

    def locate(self, written: str) -> Path | None:
        text = written.replace("\\", "/")
        for candidate in (written, text):
            if os.path.isfile(path := self._folder / os.path.expanduser(candidate)):
                return _tidy(path)
        parts = [part for part in text.split("/") if part not in ("", ".")]
        # An absolute path from another machine: look for its longest tail beside the CSV.
        absolute = re.match(r"/|[A-Za-z]:/", text)
        for start in range(len(parts) if absolute else 1):
            if found := self._follow(parts[start:]):
                # Two different paths with the same tail cannot both mean this file.
                origin = _fold("/".join(parts[:start]))
                return found if self._origins.setdefault(found, origin) == origin else None
        return None

    def _follow(self, parts: list[str]) -> Path | None:
        """Walk down from the CSV's folder, whatever the case and the encoding of accents."""
        path = self._folder
        for part in parts:
            if not os.path.exists(path / part):
                matches = self._list(path).get(_fold(part), [])
                if len(matches) != 1:
                    return None
                part = matches[0]
            path /= part
        return _tidy(path) if os.path.isfile(path) else None

    def _list(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in os.listdir(folder) if os.path.isdir(folder) else ():
                as_utf8 = os.fsencode(name).decode(errors="replace")  # Whatever the locale.
                listing.setdefault(_fold(as_utf8), []).append(name)
        return self._listings[folder]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _tidy(path: Path) -> Path:
    return path.parent.resolve() / path.name if ".." in path.parts else path
