"""An editable install finds files that a wheel would lack, so the wheel itself is looked into."""

import shutil
import sys
import zipfile
from pathlib import Path

from helpers import execute

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("cli", "profiler", "reports", "trainer")


def test_the_wheel_holds_every_source_file_and_template(tmp_path):
    for name in SOURCES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    result = execute(sys.executable, "-c", build, cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    [wheel] = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"trainprof/{path.relative_to(tmp_path).as_posix()}" for path in files}
