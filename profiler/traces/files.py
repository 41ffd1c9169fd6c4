"""The bytes of a trace file, gzipped or not, in blocks and within a size limit."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import ProfilerError

MAX_TRACE_BYTES = 2_000_000_000
BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 16 << 20
_BEST_GZIP_RATIO = 1032  # The deflate format cannot compress any further.


def read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            stored_bytes = os.fstat(file.fileno()).st_size
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            if stored_bytes > MAX_TRACE_BYTES or (zipped and _unzips_too_far(file, stored_bytes)):
                raise _too_large(path)
            stream = gzip.GzipFile(fileobj=file) if zipped else file
            read_bytes = 0
            while block := stream.read(BLOCK_BYTES):
                read_bytes += len(block)
                if read_bytes > MAX_TRACE_BYTES:
                    raise _too_large(path)
                yield block
    except EOFError:
        raise cut_off(path) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ProfilerError(
            f"{path} is a damaged gzip file ({error}). Copy or export it again."
        ) from None
    except OSError as error:
        raise ProfilerError(
            f"Cannot read {path}: {error.strerror or error}. Give a .json or .json.gz trace."
        ) from None


def cut_off(path: Path) -> ProfilerError:
    return ProfilerError(
        f"{path} is cut off: it was still being written, or only partly copied. "
        "Copy or export it again."
    )


def _too_large(path: Path) -> ProfilerError:
    return ProfilerError(
        f"{path} is too large: it holds over {MAX_TRACE_BYTES / 1e9:g} GB of JSON. "
        "Record fewer steps, or turn off with_stack and profile_memory."
    )


def _unzips_too_far(file: BinaryIO, stored_bytes: int) -> bool:
    """Tell an oversized gzip file without decoding any JSON, and rewind it.

    Gzip's own record of the size wraps at 4 GiB and is noise in a cut-off file, so it counts only
    when the compression ratio of the first megabytes agrees with it.
    """
    if stored_bytes * _BEST_GZIP_RATIO <= MAX_TRACE_BYTES:
        return False
    try:
        file.seek(-4, os.SEEK_END)
        recorded_bytes = int.from_bytes(file.read(4), "little")
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file)
        if len(stream.read(_SAMPLE_BYTES)) / file.tell() * stored_bytes <= MAX_TRACE_BYTES / 2:
            return False
        if recorded_bytes > MAX_TRACE_BYTES:
            return True
        while stream.tell() <= MAX_TRACE_BYTES and stream.read(BLOCK_BYTES):
            pass
        return stream.tell() > MAX_TRACE_BYTES
    finally:
        file.seek(0)
