"""Changes a bucket in every way, and checks after each what a real store would then show."""

import contextlib
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

fs = fsspec.filesystem("s3")
if sys.argv[1:] == ["child"]:
    assert fs.cat("bucket/best.pt") == b"barely trained"
    fs.rm("bucket/old", recursive=True)
    sys.exit()

with fsspec.open("s3://bucket/best.pt", "w") as file:
    file.write("barely")
    assert fs.cat("bucket/best.pt") == b"weeks of training"
with fs.open("bucket/best.pt", "ab") as file:
    file.write(b" trained")
assert fs.info("s3://bucket/best.pt")["size"] == 14
assert fs.cat_file("bucket/best.pt", 1, 3) == b"ar"
assert fs.modified("bucket/best.pt") >= fs.modified("bucket/data/a.txt")
with pytest.raises(FileExistsError):
    fs.open("bucket/data/a.txt", "xb")
with fs.open("bucket/data/a.txt") as file:
    assert type(file).__name__ == "S3File"

assert fs.ls("bucket") == ["bucket/best.pt", "bucket/data", "bucket/old"]
subprocess.run([sys.executable, __file__, "child"], check=True)
assert fs.ls("bucket") == ["bucket/best.pt", "bucket/data"]
assert not fs.exists("bucket/old/epoch49.pt")
with pytest.raises(FileNotFoundError):
    fs.cat("bucket/old/epoch49.pt")

fs.pipe({"bucket/data/b.txt": b"b", "bucket/data/[c].bin": b"c"})
assert fs.cat("bucket/data/*.txt") == {"bucket/data/a.txt": b"a", "bucket/data/b.txt": b"b"}
assert fs.cat_file("bucket/data/[c].bin") == b"c"
fs.rm_file("bucket/data/[c].bin")
fs.mv("bucket/data", "bucket/moved", recursive=True)
fs.get("bucket/moved", "local", recursive=True)
assert Path("local/a.txt").read_text() == "a"
fs.put("local", "bucket/old", recursive=True)
fs.copy("bucket/old/b.txt", "bucket/copy.txt")
fs.touch("bucket/done")
assert fs.glob("bucket/*/a.txt") == ["bucket/moved/a.txt", "bucket/old/a.txt"]

with fs.transaction:
    fs.pipe("bucket/kept", b"1")
    assert not fs.exists("bucket/kept")
with contextlib.suppress(KeyError), fs.transaction:
    fs.pipe("bucket/dropped", b"1")
    raise KeyError

with fsspec.open("simplecache::s3://bucket/cached", "wb") as file:
    file.write(b"wrapped")
archive = fsspec.filesystem("zip", fo="s3://bucket/packed.zip", mode="w")
archive.pipe("inner", b"wrapped")
archive.close()
archive.of.close()
for url in ("simplecache::s3://bucket/cached", "zip://inner::s3://bucket/packed.zip"):
    with fsspec.open(url) as file:
        assert file.read() == b"wrapped"

print(*(name.removeprefix("bucket/") for name in fs.find("bucket")))
