"""Another version of the user's files, from a commit or a patch. Only git's plumbing reads them."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..errors import ProfilerError
from .edits import Edit

_FILE_MODES = (b"100644", b"100755")
_GIT_PREFIXES = re.compile(rb'(?m)^(\+\+\+ "?b/|--- "?a/|diff --git "?a/)')


def read_commit(ref: str) -> Edit:
    """The edit that turns the working tree's tracked files into those of the commit."""
    if (top := _find_top()) is None:
        raise ProfilerError(
            "This folder is in no git repository, so there is no earlier version to run. Commit "
            "the script before you edit it, or give --patch FILE or --with 'ARGS'."
        )
    commit = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit.returncode:
        raise ProfilerError(f"git knows no commit {ref!r}. Give --against one that it has.")
    name, files = commit.stdout.decode().strip(), []
    # Unlike `git diff`, this never writes the index. It also lists files that were only touched.
    fields = _git("diff-index", "-z", name, folder=top).stdout.split(b"\0")
    for summary, path in zip(fields[::2], map(os.fsdecode, fields[1::2]), strict=False):
        file, old = top / path, None
        if summary[1:7] in _FILE_MODES:
            old = _git("cat-file", "--filters", f"{name}:{path}", folder=top).stdout
        if not (file.is_symlink() or file.is_dir()) and old != _read(file):
            files.append((str(file), old))
    return Edit(files=tuple(files))


def read_patch(file: Path) -> Edit:
    """The edit that a patch makes to the working tree. Its paths may be for `-p1` or `-p0`."""
    try:
        patch = file.read_bytes()
    except OSError as error:
        raise ProfilerError(f"Cannot read {file}: {error.strerror}. Check its path.") from error
    here, complaints = Path.cwd().resolve(), []
    top = _find_top() or here
    strips = (1, 0) if _GIT_PREFIXES.search(patch) else (0, 1)
    for strip in strips:
        for root in dict.fromkeys((top, here) if strip else (here, top)):
            try:
                return _apply(patch, strip, root)
            except ValueError as error:
                complaints.append(str(error))
    raise ProfilerError(
        f"{file} does not apply to the files as they are ({complaints[0]}). Give a patch that "
        "`git apply` takes, and that is not applied yet."
    )


def _apply(patch: bytes, strip: int, root: Path) -> Edit:
    """Apply the patch to temporary copies of the files that it names."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch + str(root))).mkdir(parents=True)

        def run(*options: str) -> bytes:
            words = "apply", f"-p{strip}", "--unsafe-paths", "--ignore-whitespace", *options
            done = _git(*words, folder=folder, text=patch, outside=scratch)
            if done.returncode:
                raise ValueError(done.stderr.decode(errors="replace").strip().split("\n")[-1])
            return done.stdout

        # Read backwards, it gives the old name of a file that is renamed.
        rows = (run("--numstat", "-z") + run("--numstat", "-z", "-R")).split(b"\0")
        names = [os.fsdecode(row.split(b"\t", 2)[-1]) for row in rows if row]
        copies = sorted({os.path.normpath(folder / name) for name in names})
        if not copies or not all(each.startswith(scratch + "/") for each in copies):
            raise ValueError("it has an absolute path")
        files = {Path(each.removeprefix(scratch)): Path(each) for each in copies}
        for real, copy in files.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if real.is_file():
                shutil.copyfile(real, copy)
        run()
        changed = ((real, _read(copy)) for real, copy in files.items())
        return Edit(files=tuple((str(x.resolve()), new) for x, new in changed if new != _read(x)))


def _find_top() -> Path | None:
    done = _git("rev-parse", "--show-toplevel")
    return None if done.returncode else Path(os.fsdecode(done.stdout.rstrip(b"\n"))).resolve()


def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _git(
    *words: str, folder: Path | None = None, text: bytes = b"", outside: str | None = None
) -> "subprocess.CompletedProcess[bytes]":
    variables = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    if outside is not None:  # No repository is to be found from there.
        variables = {x: y for x, y in variables.items() if not x.startswith("GIT_")}
        variables["GIT_CEILING_DIRECTORIES"] = outside
    try:
        return subprocess.run(
            ["git", *words], cwd=folder, input=text, env=variables, capture_output=True
        )
    except OSError as error:
        raise ProfilerError(f"Cannot run git: {error.strerror}. Install it.") from error
