"""Safe writes, the cache folder, and work on many files at once."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from .errors import TrainerError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

PARTIAL_SUFFIX = ".trainprof-partial"
_QUEUED_PER_THREAD = 8


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds."""
    # Hidden and without an image's suffix, so that no loader takes a leftover for data.
    partial = path.with_name(f".{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        os.replace(partial, path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError):
            raise explain_write_failure(path, error) from error
        raise


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise explain_write_failure(folder, error) from error


def explain_write_failure(path: Path, error: OSError) -> TrainerError:
    return TrainerError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Choose a folder that you can write to and that has room."
    )


def find_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trainprof")


def count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> Iterator[_Result]:
    """Yield the results in order, with a bounded queue however many items there are.

    Pillow and file I/O release the GIL. Threads, unlike processes, need no `__main__` guard in the
    caller's script and cannot outlive it.
    """
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _QUEUED_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
