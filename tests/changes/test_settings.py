"""Settings are watched as a script loads them, and changed where its user keeps them."""

import hashlib
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from changes.projects import make_project

from trainprof.profiler.changes.commands import Command
from trainprof.profiler.changes.origins import find_named, find_paths, flip_switch, set_argument
from trainprof.profiler.changes.patches import (
    apply_to_command,
    apply_to_source,
    describe_edit,
    is_sound,
    write_diff,
)
from trainprof.profiler.inside.probes.loaded_settings import SettingsProbe
from trainprof.profiler.store.notes import read_given
from trainprof.profiler.store.private import keyed_hash

PARSER = "import argparse\np = argparse.ArgumentParser()\n"
FLAG = PARSER + "p.add_argument('-j', '--workers', type=int, default=2)\nargs = p.parse_args()\n"
YAML = "import yaml\nconfig = yaml.safe_load(open('a.yaml'))\n"
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def watch(code, *words, **files):
    """Runs the script. `a_yaml` names a.yaml."""
    for name, text in files.items():
        Path(name.replace("_", ".")).write_bytes(text.encode())
    project, file = make_project(Path.cwd(), code, *words)
    (notes := Path("notes")).mkdir(exist_ok=True)
    probe = SettingsProbe(str(notes), keep_text=False)
    with mock.patch.object(sys, "argv", ["train.py", *words]):
        probe.install()
        try:
            scope = {"Loader": lambda *_, **__: None, "rows": [], "fast": True, "os": os}
            exec(compile(code, file.path, "exec"), scope)
        finally:
            probe.finish()
    project.given = read_given(notes)
    for path in (each for each in project.given.files if each.startswith(os.getcwd())):
        project.hashes.setdefault(
            path, keyed_hash(hashlib.sha256(Path(path).read_bytes()).hexdigest())
        )
    return project, file


def follow(project, edit):
    """The new arguments, and the new text of each file that changes. None if there is no edit."""
    assert is_sound(edit)
    files = {Path(x.path).name: data.decode() for x, data in apply_to_source(edit).items()}
    words = [x for x in apply_to_command(edit, project.command) if x not in project.command[:2]]
    return (words, files) if edit else None


def edit_workers(project, file, present=2, value=6):
    call = file.calls("Loader")[0]
    return set_argument(project, file, call, "workers", value, present, 1, "workers")


def set_workers(code, *words, present=2, value=6, **files):
    project, file = watch(code, *words, **files)
    return follow(project, edit_workers(project, file, present, value))


@pytest.mark.parametrize(
    "code",
    [
        "Loader(rows, workers=@)  # two, as 2 are free\n",
        "Loader(rows, @)\n",
        "WORKERS = @\nOTHER = 2\nLoader(rows, workers=WORKERS)\n",
        "WORKERS: int = @\ndef main():\n    Loader(rows, workers=WORKERS)\n",
        "size, count = 2, @\nLoader(rows, workers=count)\n",
        "def load(rows, n=@):\n    return Loader(rows, workers=n)\nload(rows)\n",
        "class Config:\n    size: int = 2\n    jobs: int = @\nLoader(rows, Config().jobs)\n",
        "Loader(rows, workers=@ if fast else 0)\n",
        "options = {'workers': @, 'size': 2}\nLoader(rows, **options)\n",
        "options = dict(workers=@)\nLoader(rows, **options)\n",
    ],
)
def test_a_literal_is_changed_where_it_stands(code):
    assert set_workers(code.replace("@", "2")) == ([], {"train.py": code.replace("@", "6")})


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ("", "--workers 6"),
        ("-j 2", "-j 6"),
        ("--workers=2", "--workers=6"),
        ("--workers 9 --workers 2", "--workers 9 --workers 6"),
    ],
)
def test_argparse_is_told_on_the_command_line(given, changed):
    code = FLAG + "def load(n=2):\n    Loader(rows, workers=n)\nload(n=args.workers)\n"
    assert set_workers(code, *given.split()) == (changed.split(), {})


def test_click_is_told_on_the_command_line():
    code = """import click
@click.command()
@click.option("-j", "--jobs", "count", default=2)
@click.option("--compile/--no-compile", default=True)
def main(count, compile):
    Loader(rows, workers=count)
main(standalone_mode=False)
"""
    project, file = watch(code)
    assert follow(project, edit_workers(project, file)) == (["--jobs", "6"], {})
    assert follow(project, flip_switch(project, "compile", False)) == (["--no-compile"], {})


def test_a_variable_of_the_environment_is_set_ahead_of_the_command(monkeypatch):
    monkeypatch.setenv("JOBS", "2")
    code = "Loader(rows, workers=int(os.getenv('JOBS', 4)))\n"
    assert set_workers(code) == (["env", "JOBS=6"], {})


def test_a_value_that_is_worked_out_from_settings_is_replaced_as_a_whole():
    code = "CARDS = 2\nLoader(rows, workers=@)\n"
    assert set_workers(code.replace("@", "CARDS * 1")) == ([], {"train.py": code.replace("@", "6")})


@pytest.mark.parametrize(
    ("name", "load", "text"),
    [
        ("a.yaml", "yaml.safe_load", "# é\r\ndata:\r\n  size: 2\r\n  workers:   @  # two\r\n"),
        ("a.yaml", "yaml.safe_load", "\ufeffdata: {size: 2, workers: &n @}\n"),
        ("a.json", "json.load", '{\n\t"data": {\n\t\t"size": 2,\n\t\t"workers": @\n\t}\n}'),
        ("a.toml", "tomlkit.load", "workers = 3\n\n[data]\nsize = 2\nworkers =  @  # two\n"),
    ],
)
def test_a_file_has_one_value_changed_and_all_else_kept(name, load, text):
    code = f"import {load.split('.')[0]}\nconfig = {load}(open('{name}', encoding='utf-8'))\n"
    code += "Loader(rows, workers=config['data']['workers'])\n"
    files = {name.replace(".", "_"): text.replace("@", "2")}
    assert set_workers(code, **files) == ([], {name: text.replace("@", "6")})


def test_of_two_settings_that_share_a_value_the_named_one_comes_first_and_then_the_other():
    code = YAML + "Loader(rows, workers=config['val']['workers'])\n"
    project, file = watch(code, a_yaml="train:\n  workers: 2\nval:\n  workers: 2\n")
    places = []
    while edit := edit_workers(project, file):
        project.ruled_out = places = [*places, *edit.settings]
    assert places == ["`val.workers` in a.yaml:4", "`train.workers` in a.yaml:2"]


def test_an_alias_is_not_changed_by_way_of_its_anchor():
    code = YAML + "Loader(rows, workers=config['workers'])\n"
    assert set_workers(code, a_yaml="epochs: &n 2\nworkers: *n\n") is None


def test_a_script_that_takes_its_constants_as_words_is_given_one_more():
    code = "device = 'cuda'\nworkers = 8\nexec(open('small.py').read())\nLoader(rows, workers)\n"
    files = {"small_py": "workers = 2\n"}
    assert set_workers(code, **files) == ([], {"small.py": "workers = 6\n"})
    assert set_workers(code, "--device=cpu", **files) == (["--device=cpu", "--workers=6"], {})


def test_hydra_is_given_an_override_and_a_plus_for_a_new_key():
    code = """import hydra
with hydra.initialize_config_dir(os.getcwd(), version_base=None):
    config = hydra.compose("a")
Loader(rows, workers=config.data.workers)
"""
    project, file = watch(code, a_yaml="data:\n  workers: 2\ntrainer:\n  max_epochs: 2\n")
    assert follow(project, edit_workers(project, file)) == (["data.workers=6"], {})
    added = find_named(project, "max_epochs").add("limit", None)
    assert follow(project, added) == (["+trainer.limit=null"], {})


@pytest.mark.parametrize(
    "code",
    [
        "Loader(rows, workers=os.cpu_count())\n",
        "n = 4\nLoader(rows, workers=n)\n",  # The run was seen to have 2.
        FLAG.replace("2", "4") + "Loader(rows, workers=args.workers)\n",
        FLAG.replace("parse_args()", "parse_args(['-j', '2'])") + "Loader(rows, args.workers)\n",
    ],
)
def test_a_value_that_no_setting_holds_gets_no_edit(code):
    assert set_workers(code) is None


@pytest.mark.parametrize(("default", "value"), [(2, None), (0.25, 40)])
def test_a_flag_is_not_given_what_its_parser_would_misread(default, value):
    code = FLAG.replace("2", str(default)) + "Loader(rows, workers=args.workers)\n"
    assert set_workers(code, present=default, value=value) is None


def test_no_flag_is_added_to_a_wrapper_that_may_not_pass_it_on():
    project, file = watch(FLAG + "Loader(rows, workers=args.workers)\n")
    project.launched = Command(*[["bash", "train.sh"]] * 2)
    assert not edit_workers(project, file)


def test_the_projects_own_switches_are_turned():
    code = PARSER + (
        "p.add_argument('--channels-last', action='store_true')\n"
        "p.add_argument('--torchcompile', nargs='?', const='inductor')\n"
        "p.add_argument('--checkpointing', type=lambda x: x, nargs='?', const=True, default=True)\n"
        "p.add_argument('--amp', action='store_true')\n"
        "p.parse_args()\n"
    )
    project, _ = watch(code, "--amp")
    edit = flip_switch(project, "channels_last", True) + flip_switch(project, "torchcompile", True)
    edit += flip_switch(project, "checkpointing", False) + flip_switch(project, "amp", True)
    words = ["--amp", "--channels-last", "--torchcompile", "--checkpointing", "False"]
    assert follow(project, edit) == (words, {})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f"token: {SECRET}\nworkers: 2  # {SECRET}\nurl: https://{SECRET}:x@y\n"),
        ("a.json", f'{{"token": "{SECRET}", "workers": 2, "list": ["{SECRET}"]}}'),
        ("a.toml", f'token = """\n{SECRET}\n"""\nworkers = 2\n'),
    ],
)
def test_no_secret_is_stored_or_shown_and_the_patch_still_applies(name, text):
    code = PARSER + f"p.add_argument('--token')\np.parse_args()\nopen('{name}').close()\n"
    code += "workers = int('2')\nLoader(rows, workers)\n"
    project, file = watch(code, "--token", SECRET, **{name.replace(".", "_"): text})
    edit = edit_workers(project, file)
    patch = write_diff(edit, os.getcwd(), hides_text=True)

    notes = "".join(each.read_text() for each in Path("notes").iterdir())
    assert SECRET not in notes + patch + describe_edit(edit, Command([], []))
    Path("change.patch").write_text(patch)
    assert os.system("git apply -p0 change.patch") == 0
    assert Path(name).read_text() == text.replace(": 2", ": 6").replace("= 2", "= 6")


def test_a_path_is_told_from_a_key_that_is_spelled_like_it(tmp_path):
    code = "Loader('data')\nx = {'data': 1}['data']\n"
    project, _ = watch(code)
    (origin,) = find_paths(project, str(tmp_path / "data").__eq__)
    changed = code.replace("Loader('data", "Loader('data-64")
    assert follow(project, origin.set("data-64")) == ([], {"train.py": changed})
