"""The demo from end to end, what it refuses, and its download."""

import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import click
import pytest
from click.testing import CliRunner

from trainprof.cli import main, train
from trainprof.cli.demo import steps
from trainprof.cli.demo.flowers import Archive, fetch_photos
from trainprof.cli.demo.steps import Setup, apply_finding
from trainprof.profiler import ProfilerError, compare
from trainprof.profiler.analysis.schema import Finding
from trainprof.trainer.data.synthetic import generate_photos


def test_the_demo_applies_its_findings_and_compares(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_WINDOW", (2, 14))
    monkeypatch.setattr(steps, "_ITERATIONS", 19)
    photos = generate_photos(tmp_path / "photos", images_per_class=10, width=1024, height=768)
    demo = tmp_path / "demo"
    result = CliRunner().invoke(main, ["demo", "--data", str(photos), "-o", str(demo)])
    assert result.exit_code == 0, result.output
    for page in ("before/report.html", "after/report.html", "comparison.html"):
        assert (demo / page).stat().st_size

    comparison = compare(demo / "before", demo / "after")
    assert {"resize-offline", "plot-less"} <= {each.id for each in comparison.findings.resolved}
    assert "resize-offline" in comparison.prediction.findings
    assert comparison.phases["plotting"].before_ms > comparison.phases["plotting"].after_ms == 0
    assert any("PIL" in each.where and each.phase == "data" for each in comparison.functions)
    assert comparison.operators is not None
    assert comparison.before.peak_memory_bytes > 10**8
    # It trains the same thing, augmentation included.
    assert "different-work" not in [each.id for each in comparison.warnings]


def test_the_flags_that_a_table_asks_for_reach_the_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / f"{name}.jpg").touch()
    (tmp_path / "data.csv").write_text("image;net mass;width\na.jpg;1.234;5\nb.jpg;2.345;6\n")
    parsed = {}

    def parse_and_stop(command, *_):
        parsed.update(train.command.make_context("train", command[4:]).params)
        raise click.Abort

    def demo(*flags):
        return CliRunner().invoke(main, ["demo", "--data", "data.csv", *flags]).output

    monkeypatch.setattr(steps, "launch", parse_and_stop)
    assert "--target 'net mass' --target width" in demo()
    assert "Give --decimal point" in demo("--target", "net mass")
    demo("--target", "net mass", "--target", "width", "--decimal", "point")
    assert (parsed["targets"], parsed["decimal"]) == (("net mass", "width"), "point")


def test_workers_are_used_if_advised_and_other_findings_change_nothing(tmp_path):
    setup = Setup(tmp_path, tmp_path)
    advised, _ = apply_finding(
        setup, Finding("loader-workers", "", None, "", "", {"workers": 3}, None)
    )
    assert "--workers 3" in " ".join(advised.command)
    assert apply_finding(setup, Finding("other", "", None, "", "", {}, None)) == (setup, None)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--data absent", 1, "There is no absent"),
        ("-o used", 1, "already in use"),
        ("--data used -o used/demo", 1, "lies inside"),
        ("--data used --flowers", 2, "only one"),
        ("--target mass", 2, "Name it with --data"),
        ("--data used --target mass", 1, "is a folder"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, monkeypatch, arguments, code, cause):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "mine").touch()
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo", *arguments.split()], catch_exceptions=False)
    assert (result.exit_code, cause in result.output) == (code, True), result.output
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "used"]


@pytest.fixture
def served(tmp_path):
    """An archive on a local server."""
    packed = tmp_path / "photos.tgz"
    with tarfile.open(packed, "w:gz") as archive:
        for name in ("photos/roses/1.jpg", "photos/../stray", "stray"):
            member = tarfile.TarInfo(name)
            member.size = 4
            archive.addfile(member, io.BytesIO(b"rose"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/{packed.name}"
        yield Archive(url, hashlib.sha256(packed.read_bytes()).hexdigest(), "photos")
        server.shutdown()


def test_photos_are_downloaded_once(served, tmp_path):
    cache = tmp_path / "cache"
    photos = fetch_photos(served, cache)
    assert [path for path in cache.rglob("*") if path.is_file()] == [photos / "roses" / "1.jpg"]
    (tmp_path / "photos.tgz").unlink()
    assert fetch_photos(served, cache) == photos


@pytest.mark.parametrize(("content", "cause"), [(b"cut", "checksum"), (None, "Cannot download")])
def test_a_failed_download_leaves_nothing(served, tmp_path, content, cause):
    packed = tmp_path / "photos.tgz"
    packed.write_bytes(content) if content else packed.unlink()
    with pytest.raises(ProfilerError, match=cause):
        fetch_photos(served, tmp_path / "cache")
    assert not any((tmp_path / "cache").iterdir())
