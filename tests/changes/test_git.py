"""Another version of the files is read from a commit or a patch, and nothing is touched."""

import os
import subprocess

import pytest
from guarding import read_tree

from trainprof.profiler.changes.edits import Edit, replace
from trainprof.profiler.changes.git import read_commit, read_patch
from trainprof.profiler.changes.patches import write_diff
from trainprof.profiler.changes.tree import SourceFile
from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.verdict.trying.past_tries import locate_past_tries

CODE = b"every = 1  # a secret\n"


def git(*words):
    settings = "-c", "user.name=x", "-c", "user.email=x@example.com"
    return subprocess.run(["git", *settings, *words], check=True, capture_output=True).stdout


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A folder inside a repository."""
    (folder := tmp_path.resolve() / "repository" / "src").mkdir(parents=True)
    monkeypatch.chdir(folder)
    for name in ("train.py", "old name.py", "same.py"):
        (folder / name).write_bytes(CODE)
    git("init", "..")
    git("add", ".")
    git("commit", "-m", "first")
    return folder


def read_untouched(read, argument, folder):
    before = read_tree(folder.parent)
    files = dict(read(argument).files)
    assert read_tree(folder.parent) == before
    return {os.path.basename(path): data for path, data in files.items()}


def test_a_commit_gives_back_what_was_changed_removed_or_added(source):
    (source / "train.py").write_text("every = 9\n")
    git("mv", "old name.py", "new.py")
    (source / "data.csv").touch()
    os.utime(source / "same.py", (1, 1))

    files = read_untouched(read_commit, "HEAD", source)
    assert files == {"train.py": CODE, "old name.py": CODE, "new.py": None}


def test_gits_own_patch_is_read_from_any_folder(source, tmp_path):
    (source / "train.py").write_text("every = 9\n")
    git("mv", "old name.py", "new.py")
    (patch := tmp_path / "change.patch").write_bytes(git("diff", "HEAD"))
    git("reset", "--hard")

    files = read_untouched(read_patch, patch, source)
    assert files == {"train.py": b"every = 9\n", "old name.py": None, "new.py": CODE}


@pytest.mark.parametrize("hides_text", [False, True])
def test_our_own_patch_is_read_too(source, tmp_path, hides_text):
    file = SourceFile(str(source / "train.py"), CODE, True)
    diff = write_diff(replace(file, file.tree.body[0].value, "9"), str(source), hides_text)
    (patch := tmp_path / "change.patch").write_text(diff)

    assert read_untouched(read_patch, patch, source) == {"train.py": CODE.replace(b"1", b"9")}


@pytest.mark.parametrize(
    "text", ["", "words", "--- train.py\n+++ train.py\n@@ -1 +1 @@\n-x\n+y\n", "ABSOLUTE"]
)
def test_a_patch_that_does_not_apply_is_refused(source, tmp_path, text):
    absolute = f"--- {source}/train.py\n+++ {source}/train.py\n@@ -1 +1 @@\n-{CODE.decode()}+y\n"
    (patch := tmp_path / "change.patch").write_text(text.replace("ABSOLUTE", absolute))

    with pytest.raises(ProfilerError, match="does not apply"):
        read_patch(patch)
    assert (source / "train.py").read_bytes() == CODE


def test_a_comment_makes_no_new_pair_of_versions(source):
    def locate(code):
        (source / "train.py").write_text(code)
        return locate_past_tries(
            ["python"], read_commit("HEAD"), Edit(), [str(source / "train.py")]
        )

    assert locate("every = 9\n") == locate("every = (9)  # again\n") != locate("every = 8\n")
