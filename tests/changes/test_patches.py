"""A patch is one that git applies, to the very bytes of the file that ran."""

import base64
import shlex
import subprocess
import zlib

import pytest
from changes.projects import apply, make_project, record
from helpers import make_env

from trainprof.profiler.changes.commands import Command
from trainprof.profiler.changes.edits import (
    Edit,
    ImageCopy,
    copy_code,
    insert_after,
    surround,
    wrap,
)
from trainprof.profiler.changes.patches import (
    apply_to_command,
    describe_edit,
    make_readable,
    write_diff,
)

BEFORE = "import a\nfor x in y:\n>n = 'größe 🌼'; total += loss  # 損失\n\f\n>f(x)\n"
AFTER = BEFORE.replace("loss", "loss.detach()").replace(">f(x)\n", ">if x:\n>>f(x)\ng()\n")


def make_edit(file):
    loop = file.tree.body[1]
    detach = surround(file, loop.body[1].value, "", ".detach()")
    return detach + wrap(file, loop.body[2:], "if x:") + insert_after(file, loop, "g()")


def git_apply(patch, folder):
    env = make_env({"GIT_CEILING_DIRECTORIES": folder.parent})
    subprocess.run(["git", "apply", "-p0"], input=patch.encode(), cwd=folder, env=env, check=True)


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "BOM"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("step", ["    ", "\t"], ids=["spaces", "tabs"])
@pytest.mark.parametrize("is_ended", [True, False], ids=["ended", "unended"])
def test_every_other_byte_is_kept(tmp_path, start, newline, step, is_ended):
    before, after = (start + x.replace(">", step).replace("\n", newline) for x in (BEFORE, AFTER))
    _, file = make_project(tmp_path, before if is_ended else before.rstrip())
    git_apply(write_diff(make_edit(file), str(tmp_path), hides_text=True), tmp_path)
    assert (tmp_path / "train.py").read_bytes() == after.encode()


@pytest.mark.parametrize("name", ["my train.py", "entraîner.py", "$(x);.py", '"a".py', "a\tb.py"])
def test_a_files_name_stays_a_name(tmp_path, name):
    _, file = make_project(tmp_path, BEFORE.replace(">", "  "), name=name)
    git_apply(write_diff(make_edit(file), str(tmp_path), hides_text=True), tmp_path)

    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_text() == AFTER.replace(">", "  ")


@pytest.mark.parametrize("change", [lambda x: x.write_text("pass\n"), lambda x: x.unlink()])
def test_a_file_that_has_changed_gets_a_snippet_and_no_patch(tmp_path, change):
    path = tmp_path / "train.py"
    path.write_text(BEFORE.replace(">", "  "))
    project = record(path)
    change(path)
    edit = make_edit(project.open(str(path)))

    assert write_diff(edit, str(tmp_path), hides_text=False) is None
    assert "total += loss.detach()" in describe_edit(edit, project.launched)


def test_a_file_that_is_not_utf_8_is_not_edited(tmp_path):
    path = tmp_path / "train.py"
    path.write_bytes("# coding: latin-1\nname = 'é'\n".encode("latin-1"))
    assert record(path).open(str(path)) is None


@pytest.mark.parametrize(("gap", "is_plain"), [("", False), ("g()\n", True)])
def test_a_secret_near_the_edit_is_kept_out_of_a_patch_that_applies(tmp_path, gap, is_plain):
    project, file = make_project(tmp_path, f'password = "hunter2"\n{gap}f(loss)\n')
    edit = surround(file, file.calls("f")[0].args[0], "", ".detach()")
    patch = write_diff(edit, str(tmp_path), hides_text=True)

    assert patch.startswith("--- train.py") == is_plain
    assert make_readable(patch).endswith("\n-f(loss)\n+f(loss.detach())\n")
    assert "hunter2" not in patch + describe_edit(edit, project.launched)
    git_apply(patch, tmp_path)
    assert (tmp_path / "train.py").read_text() == apply(edit, file)


def test_text_that_an_edit_copies_is_hidden_and_its_own_is_not(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (folder := tmp_path / "sub").mkdir()
    project, file = make_project(folder, 'for x in y:\n    f("hunter2", 90190190)  # hunter3\n')
    loop = file.tree.body[0]
    edit = insert_after(file, loop, f'g("ours")  # why\n{copy_code(file, loop.body)}')
    patch = write_diff(edit, str(folder), hides_text=True)
    encoded = patch.partition("\ndelta ")[2].split()[1:]
    delta = zlib.decompress(b"".join(base64.b85decode(line[1:]) for line in encoded))

    assert b'g("ours")  # why' in delta
    assert b"hunter" not in delta
    assert b"90190190" not in delta
    subprocess.run(["git", "apply", "-p0"], input=patch.encode(), cwd=folder, check=True)
    assert (folder / "train.py").read_text() == apply(edit, file)
    assert 'g("ours")  # why\nf("***", ___)' in describe_edit(edit, project.launched)


def test_a_users_words_stay_words_in_a_command():
    folder = "my photos; $(echo x)"
    copy = ImageCopy(folder, f"{folder}-64", 64, keep_aspect=False)
    edit = Edit(words=((folder, copy.name),), copies=(copy,))
    lines = describe_edit(
        edit, Command(*[["/usr/bin/python", "train.py", folder]] * 2)
    ).splitlines()
    assert [*map(shlex.split, lines)] == [copy.command(), ["python", "train.py", copy.name]]


def test_a_variable_that_the_command_sets_is_replaced():
    edit = Edit(variables=(("A", "2"), ("B", None)))
    changed = apply_to_command(edit, ["env", "A=1", "B=1", "C=1", "printenv"])
    shown = subprocess.check_output(changed, env=make_env({"B": 0}), text=True).splitlines()
    assert sorted(x for x in shown if x[:2] in ("A=", "B=", "C=")) == ["A=2", "C=1"]
